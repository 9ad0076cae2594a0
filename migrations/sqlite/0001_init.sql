-- residence: 0 history, 1 held in the snapshot, 2 followed by an index of its own.
CREATE TABLE records (
    project   TEXT    NOT NULL,
    kind      TEXT    NOT NULL,
    id        TEXT    NOT NULL,
    residence INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    shelf     TEXT,
    body      TEXT    NOT NULL,
    PRIMARY KEY (project, kind, id)
) STRICT;
CREATE INDEX records_resident ON records (residence, kind, revision) WHERE residence > 0;
CREATE INDEX records_by_shelf ON records (project, kind, shelf, id) WHERE shelf IS NOT NULL;

CREATE TABLE events (
    seq       INTEGER PRIMARY KEY,
    id        TEXT NOT NULL,
    at        TEXT NOT NULL,
    type      TEXT NOT NULL,
    actor     TEXT NOT NULL,
    project   TEXT,
    task      TEXT,
    data      TEXT NOT NULL,
    prev_hash TEXT NOT NULL,
    hash      TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_project ON events (project, seq);
CREATE INDEX events_by_type ON events (project, type, seq);
CREATE INDEX events_by_actor ON events (project, actor, seq);
CREATE INDEX events_by_task ON events (project, task, seq) WHERE task IS NOT NULL;
