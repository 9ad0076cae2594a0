-- residence: 0 history, 1 held in the snapshot, 2 followed by an index of its own.
CREATE TABLE records (
    project   TEXT COLLATE "C" NOT NULL,
    kind      TEXT COLLATE "C" NOT NULL,
    id        TEXT COLLATE "C" NOT NULL,
    residence BIGINT  NOT NULL,
    revision  BIGINT  NOT NULL,
    shelf     TEXT,
    body      TEXT    NOT NULL,
    PRIMARY KEY (project, kind, id)
);
CREATE INDEX records_resident ON records (residence, kind, revision) WHERE residence > 0;
CREATE INDEX records_by_shelf ON records (project, kind, shelf, id) WHERE shelf IS NOT NULL;
-- Other servers catch up by this one.
CREATE INDEX records_by_revision ON records (revision);

CREATE TABLE events (
    seq       BIGINT  PRIMARY KEY,
    id        TEXT COLLATE "C" NOT NULL,
    at        TEXT NOT NULL,
    type      TEXT COLLATE "C" NOT NULL,
    actor     TEXT NOT NULL,
    project   TEXT COLLATE "C",
    task      TEXT,
    data      TEXT NOT NULL,
    prev_hash TEXT NOT NULL,
    hash      TEXT NOT NULL
);
CREATE INDEX events_by_project ON events (project, seq);
CREATE INDEX events_by_type ON events (project, type, seq);
CREATE INDEX events_by_actor ON events (project, actor, seq);
CREATE INDEX events_by_task ON events (project, task, seq) WHERE task IS NOT NULL;
