//! Creating, opening and closing an engine.

use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::create_private_directory;

use crate::keys::Keys;
use crate::project::{CreatedTeam, NewTeam};
use crate::store::LoadedStore;
use crate::{Engine, Options, audit, memory, project, sweep};

impl Engine {
    /// Creates a team with its keys, its owner and its first project, and starts its engine.
    pub async fn create_team(options: Options, team: NewTeam) -> Result<(Self, CreatedTeam)> {
        options.database.create_file_if_missing()?;
        let store = LoadedStore::from_location(&options.database).await?;
        if store.state.head.revision > 0 {
            return Err(Error::conflict(ErrorCode::AlreadyInitialized, "the database already contains a team")
                .with_hint("use an empty database, or serve this one with that team's keys"));
        }
        create_private_directory(&options.state_directory)?;
        Keys::create_key_files(&options.keys_directory)?;
        let keys = Keys::load_from_directory(&options.keys_directory)?;
        let engine = start_engine(keys, options, store);
        let created_team = project::create_team(&engine, team).await?;
        Ok((engine, created_team))
    }

    /// Starts the engine of an existing team, after checking the head of its audit log.
    pub async fn open(options: Options) -> Result<Self> {
        let keys = Keys::load_from_directory(&options.keys_directory)?;
        create_private_directory(&options.state_directory)?;
        let store = LoadedStore::from_location(&options.database).await?;
        audit::verify_log_head(&store.database, &keys, &store.state.head).await?;
        Ok(start_engine(keys, options, store))
    }

    /// Flushes in-memory counters, closes the database and signs a final checkpoint. A second call does nothing.
    pub async fn close(&self) -> Result<()> {
        self.begin_shutdown();
        let Some(writer_handle) = self.take_writer_handle() else { return Ok(()) };
        // A failure of these two steps is reported only after the database is closed.
        let sweep_result = self.run_sweep().await;
        let flush_result = sweep::flush_counters(self).await;
        writer_handle.stop_writer(&self.database).await?;
        audit::update_checkpoint_file(self)?;
        sweep_result.and(flush_result)
    }
}

fn start_engine(keys: Keys, options: Options, store: LoadedStore) -> Engine {
    let engine = Engine::new(keys, options, store);
    sweep::start_periodic_jobs(&engine);
    memory::spawn_catalog_loader(&engine);
    engine
}
