//! Scheduling quality, simulated on a large random plan.

use std::collections::BTreeMap;

use serde_json::json;

use super::{create_team_with_plan, get_issued_id};

const WORKER_COUNT: usize = 16;
const TASK_COUNT: usize = 1000;

/// A task whose id is its index. Times are in simulation steps.
struct SimulatedTask {
    dependency_ids: Vec<String>,
    duration: usize,
    /// The end time if there were no limit on workers.
    earliest_end: usize,
}

/// Generates `TASK_COUNT` tasks, each of which depends on up to two of the 200 before it.
fn generate_tasks() -> Vec<SimulatedTask> {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut tasks: Vec<SimulatedTask> = Vec::new();
    for index in 0..TASK_COUNT {
        let dependencies: Vec<_> = (0..index.min(2)).map(|_| rng.usize(index.saturating_sub(200)..index)).collect();
        let duration = rng.usize(1..=10);
        let earliest_start = dependencies.iter().map(|&dependency| tasks[dependency].earliest_end).max().unwrap_or(0);
        let dependency_ids = dependencies.iter().map(usize::to_string).collect();
        tasks.push(SimulatedTask { dependency_ids, duration, earliest_end: earliest_start + duration });
    }
    tasks
}

#[tokio::test]
async fn schedules_sixteen_workers_within_25_percent_of_lower_bound() {
    let tasks = generate_tasks();
    let ids: Vec<_> = (0..TASK_COUNT).map(|index| index.to_string()).collect();
    let nodes: Vec<_> =
        ids.iter().zip(&tasks).map(|(id, task)| (id.as_str(), json!({ "deps": task.dependency_ids }))).collect();
    let (_team, agent) = create_team_with_plan(&nodes).await;

    let mut now = 0;
    let mut finished_count = 0;
    let mut idle_workers: Vec<_> = (0..WORKER_COUNT).collect();
    // The keys are `(end_time, worker)`, so the first entry is the next task to finish.
    let mut running_tasks = BTreeMap::new();
    loop {
        while let Some(&worker) = idle_workers.last() {
            let reply = agent.request_next_task(&worker.to_string()).await;
            let Some(task_id) = get_issued_id(&reply) else { break };
            let end_time = now + tasks[task_id.parse::<usize>().unwrap()].duration;
            running_tasks.insert((end_time, worker), task_id.to_owned());
            idle_workers.pop();
        }
        let Some(((end_time, worker), task_id)) = running_tasks.pop_first() else { break };
        agent.set_status(&task_id, "done").await;
        idle_workers.push(worker);
        now = end_time;
        finished_count += 1;
    }

    let critical_path_duration = tasks.iter().map(|task| task.earliest_end).max().unwrap();
    let total_duration: usize = tasks.iter().map(|task| task.duration).sum();
    let lower_bound = critical_path_duration.max(total_duration / WORKER_COUNT);
    assert_eq!(finished_count, TASK_COUNT);
    assert!(now * 4 <= lower_bound * 5, "end time {now} is more than 25% above the lower bound {lower_bound}");
}
