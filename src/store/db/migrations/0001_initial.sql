-- Times are UTC milliseconds. Ids come from the application, and order from `seq`. Columns marked "json" hold a type
-- of the same name from `domain`. `schema.rs` spells the types for each database.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL -- json
) STRICT;

-- A term of a gateway a row.
CREATE TABLE gateways (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    host        TEXT NOT NULL,
    seat        TEXT NOT NULL,
    pid         INTEGER NOT NULL,
    folder      TEXT NOT NULL,
    version     TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    since       INTEGER NOT NULL, -- from when slots have been admitted with no gap
    lease_until INTEGER, -- with SQLite it needs none
    state       TEXT NOT NULL,
    config      TEXT, -- its digest
    heir        TEXT
) STRICT;

CREATE TABLE duties (
    kind   TEXT NOT NULL,
    name   TEXT NOT NULL,
    holder TEXT NOT NULL REFERENCES gateways (id) ON DELETE CASCADE,
    PRIMARY KEY (kind, name)
) STRICT;

-- What a dead gateway may have left running on its host, where its heir cannot reach it.
CREATE TABLE leftovers (
    seat  TEXT NOT NULL,
    mark  TEXT NOT NULL,
    child TEXT, -- json
    at    INTEGER NOT NULL
) STRICT;

CREATE TABLE pins (
    agent   TEXT PRIMARY KEY,
    gateway TEXT NOT NULL
) STRICT;

CREATE TABLE jobs (
    name            TEXT PRIMARY KEY,
    source          TEXT NOT NULL,
    spec            TEXT NOT NULL, -- json
    timing          TEXT NOT NULL, -- json
    defined_enabled BOOLEAN NOT NULL,
    keep            BOOLEAN NOT NULL,
    creator         TEXT, -- json
    intake          TEXT, -- json; a timed job has none
    fed_by          TEXT, -- the origin of its events
    follows         TEXT, -- its `after`
    pin             TEXT, -- its `gateway`, or its agent's
    history         TEXT, -- with read_until, how far its mailbox has been read; none before the first contact
    read_until      INTEGER,
    watch_error     TEXT,
    anchor          INTEGER NOT NULL,
    next_at         INTEGER,
    last_due_at     INTEGER,
    watermark       INTEGER,
    gate_hash       TEXT,
    health          TEXT NOT NULL DEFAULT '{}', -- json
    doubtful_until  INTEGER, -- up to here, a slot may have taken effect though `runs` does not say so
    last_skip       TEXT, -- the skipped run that ends at last_due_at, which the next skip may extend
    imported_from   TEXT, -- the key of its candidate
    imported_spec   TEXT, -- json; as the import left it
    disabled        TEXT,
    removed_at      INTEGER,
    revision        INTEGER NOT NULL
) STRICT;
CREATE INDEX jobs_by_cursor ON jobs (next_at) WHERE next_at IS NOT NULL AND removed_at IS NULL;
CREATE INDEX jobs_by_source ON jobs (source);
CREATE INDEX jobs_disabled ON jobs (disabled) WHERE disabled IS NOT NULL;
CREATE INDEX jobs_removed ON jobs (removed_at) WHERE removed_at IS NOT NULL;
CREATE UNIQUE INDEX one_job_a_candidate ON jobs (imported_from) WHERE imported_from IS NOT NULL;
CREATE INDEX jobs_by_feed ON jobs (fed_by) WHERE fed_by IS NOT NULL;
CREATE INDEX jobs_by_upstream ON jobs (follows) WHERE follows IS NOT NULL;

-- The watched commands that may be running. A row is written before its command starts, and outlives its job.
CREATE TABLE watches (
    id     TEXT PRIMARY KEY,
    job    TEXT NOT NULL UNIQUE,
    owner  TEXT NOT NULL,
    anchor INTEGER NOT NULL,
    child  TEXT, -- json
    intake TEXT NOT NULL -- json
) STRICT;

-- The events that have been admitted, by their source's own ids. It outlives their runs.
CREATE TABLE event_keys (
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    run TEXT NOT NULL,
    at  INTEGER NOT NULL,
    PRIMARY KEY (job, key)
) STRICT;
CREATE INDEX event_keys_by_age ON event_keys (at);

CREATE TABLE job_changes (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    job     TEXT NOT NULL,
    at      INTEGER NOT NULL,
    made_by TEXT NOT NULL,
    verb    TEXT NOT NULL,
    spec    TEXT NOT NULL -- json
) STRICT;
CREATE INDEX job_changes_by_job ON job_changes (job, seq);
CREATE INDEX job_changes_by_age ON job_changes (at);

CREATE TABLE runs (
    seq              INTEGER PRIMARY KEY AUTOINCREMENT,
    id               TEXT NOT NULL UNIQUE,
    origin           TEXT NOT NULL,
    job              TEXT,
    goal             TEXT,
    due_at           INTEGER,
    last_due_at      INTEGER,
    count            INTEGER NOT NULL DEFAULT 1,
    once             BOOLEAN NOT NULL DEFAULT FALSE,
    in_line          BOOLEAN NOT NULL DEFAULT FALSE,
    status           TEXT NOT NULL,
    reason           TEXT,
    route            TEXT,
    agent            TEXT,
    session          TEXT,
    pin              TEXT, -- the name of the only gateway that may run it, unless its agent is pinned
    home             TEXT, -- the agent in whose workspace it works
    pool             TEXT,
    rank             INTEGER,
    not_before       INTEGER NOT NULL DEFAULT 0,
    waits_for        TEXT, -- only while it is parked
    worked           INTEGER NOT NULL DEFAULT 0, -- for how long it had run when it was last parked
    yields_until     INTEGER NOT NULL DEFAULT 0,
    merge_key        TEXT, -- only while a wake is queued
    attempt          INTEGER NOT NULL DEFAULT 0,
    cancel_requested BOOLEAN NOT NULL DEFAULT FALSE,
    attended         BOOLEAN NOT NULL DEFAULT FALSE,
    asked_by         TEXT,
    creator          TEXT, -- json; that of its job, which it outlives
    parent           TEXT, -- the turn that asked for it
    requester        TEXT, -- that turn's session, or its id where it is isolated
    handover         TEXT,
    tokens           INTEGER NOT NULL DEFAULT 0,
    cost             INTEGER, -- in billionths
    updates          TEXT NOT NULL DEFAULT 'silent',
    inherited_key    TEXT,
    resolution       TEXT,
    continued_by     TEXT,
    created_at       INTEGER NOT NULL,
    started_at       INTEGER,
    ended_at         INTEGER,
    plan             TEXT, -- json; a slot that was skipped outright has none
    error            TEXT,
    output           TEXT,
    CHECK ((status IN ('queued', 'running', 'waiting')) = (ended_at IS NULL))
) STRICT;
CREATE UNIQUE INDEX one_run_a_slot ON runs (job, due_at)
    WHERE origin IN ('schedule', 'heartbeat') AND plan IS NOT NULL AND coalesce(reason, '') <> 'withdrawn';
CREATE UNIQUE INDEX one_backfill_a_slot ON runs (job, due_at) WHERE origin = 'backfill' AND ended_at IS NULL;
CREATE UNIQUE INDEX one_turn_a_session ON runs (session) WHERE status = 'running';
CREATE UNIQUE INDEX one_queued_wake ON runs (merge_key) WHERE merge_key IS NOT NULL;
CREATE INDEX runs_by_job ON runs (job, seq);
CREATE INDEX runs_by_goal ON runs (goal, seq) WHERE goal IS NOT NULL;
CREATE INDEX runs_by_creator ON runs (creator, seq) WHERE creator IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, seq);
CREATE INDEX runs_open ON runs (job) WHERE ended_at IS NULL;
CREATE INDEX runs_ended ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_queued ON runs (status, pool, rank, seq) WHERE status = 'queued';
CREATE INDEX runs_delayed ON runs (status, not_before) WHERE status = 'queued' AND not_before > 0;
CREATE INDEX runs_yielding ON runs (status, yields_until) WHERE status = 'queued' AND yields_until > 0;
-- Times that are further out of order than a second were not taken by one steady clock.
CREATE INDEX runs_out_of_order ON runs (seq)
    WHERE started_at < created_at - 1000 OR ended_at < coalesce(started_at, created_at) - 1000;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX open_tasks_by_requester ON runs (requester) WHERE requester IS NOT NULL AND ended_at IS NULL;
CREATE INDEX wakes_started ON runs (session, started_at) WHERE origin = 'wake';
CREATE INDEX chat_turns ON runs (session, seq) WHERE origin = 'chat';
CREATE INDEX open_events ON runs (job, seq, origin, ended_at)
    WHERE ended_at IS NULL AND origin IN ('hook', 'stream', 'on_exit', 'after', 'gmail');

CREATE TABLE inputs (
    run    TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    source TEXT NOT NULL,
    via    TEXT NOT NULL, -- json
    text   TEXT NOT NULL
) STRICT;

CREATE TABLE attempts (
    run           TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number        INTEGER NOT NULL,
    owner         TEXT NOT NULL,
    started_at    INTEGER NOT NULL,
    lease_until   INTEGER NOT NULL,
    ended_at      INTEGER,
    finish_reason TEXT,
    checkpoint    TEXT,
    decision      TEXT,
    PRIMARY KEY (run, number)
) STRICT;
CREATE INDEX attempts_open ON attempts (owner) WHERE ended_at IS NULL;

CREATE TABLE steps (
    run        TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    attempt    INTEGER NOT NULL,
    effect     TEXT NOT NULL,
    child      TEXT, -- json
    started_at INTEGER NOT NULL,
    ended_at   INTEGER,
    action     TEXT NOT NULL, -- json
    result     TEXT, -- json
    usage      TEXT, -- json
    payer      TEXT, -- json; only until its usage has been charged
    PRIMARY KEY (run, number)
) STRICT;

CREATE TABLE approvals (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    run        TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    place      INTEGER, -- how many steps had finished before the call; an outside agent's requests have none
    status     TEXT NOT NULL,
    message    TEXT, -- the one that asks for it in a chat
    decided_by TEXT,
    created_at INTEGER NOT NULL,
    question   TEXT NOT NULL, -- json
    UNIQUE (run, place)
) STRICT;
CREATE INDEX approvals_by_status ON approvals (status, seq);

-- The columns before `goal` repeat a part of it, to be searched by.
CREATE TABLE goals (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    session  TEXT NOT NULL,
    route    TEXT,
    status   TEXT NOT NULL, -- or 'unreadable'
    deadline INTEGER, -- only while it is open
    pin      TEXT, -- the gateway on whose host its folder is
    awaited  TEXT, -- the task that it waits for
    ended_at INTEGER,
    revision INTEGER NOT NULL,
    goal     TEXT NOT NULL, -- json
    course   TEXT NOT NULL -- json
) STRICT;
CREATE UNIQUE INDEX one_open_goal_a_session ON goals (session) WHERE status IN ('active', 'paused');
CREATE INDEX goals_by_status ON goals (status, seq);
CREATE INDEX goals_by_session ON goals (session, seq);
CREATE INDEX goals_by_deadline ON goals (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX goals_by_awaited ON goals (awaited) WHERE awaited IS NOT NULL;

CREATE TABLE goal_events (
    seq  INTEGER PRIMARY KEY AUTOINCREMENT,
    goal TEXT NOT NULL REFERENCES goals (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    at   INTEGER NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX goal_events_by_goal ON goal_events (goal, seq);

-- The tool results of a goal's runs. It outlives them.
CREATE TABLE evidence (
    goal   TEXT NOT NULL REFERENCES goals (id) ON DELETE CASCADE,
    step   INTEGER NOT NULL,
    run    TEXT NOT NULL,
    digest TEXT NOT NULL,
    call   TEXT NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (goal, step)
) STRICT;
CREATE INDEX evidence_by_digest ON evidence (goal, digest);

-- What was spent each day. It outlives the runs.
CREATE TABLE spend (
    day       TEXT NOT NULL, -- the local date
    agent     TEXT NOT NULL,
    for_agent TEXT NOT NULL, -- another where `agent` worked as its subagent
    job       TEXT NOT NULL, -- empty for none
    model     TEXT NOT NULL,
    is_chat   BOOLEAN NOT NULL,
    calls     INTEGER NOT NULL,
    input     INTEGER NOT NULL,
    cached    INTEGER NOT NULL,
    output    INTEGER NOT NULL,
    cost      INTEGER, -- in billionths
    PRIMARY KEY (day, agent, for_agent, job, model, is_chat)
) STRICT;

-- Counts that only rise, for the metrics. They outlive the runs.
CREATE TABLE tallies (
    name  TEXT NOT NULL,
    label TEXT NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (name, label)
) STRICT;

CREATE TABLE budget_notices (
    day TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (day, key)
) STRICT;

-- A session's transcript, a turn a row. It outlives the runs.
CREATE TABLE turns (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    session    TEXT NOT NULL,
    run        TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL,
    origin     TEXT NOT NULL,
    said       TEXT,
    follow_up  BOOLEAN NOT NULL,
    entries    TEXT NOT NULL -- json
) STRICT;
CREATE INDEX turns_by_session ON turns (session, seq);

CREATE TABLE summaries (
    session    TEXT PRIMARY KEY,
    until_turn INTEGER NOT NULL, -- the `seq` of the last that it stands for
    text       TEXT NOT NULL
) STRICT;

CREATE TABLE resets (
    session   TEXT PRIMARY KEY,
    last_turn INTEGER NOT NULL -- the `seq` of the last chat run that it has forgotten
) STRICT;

CREATE TABLE tombstones (
    session TEXT PRIMARY KEY,
    run     TEXT NOT NULL -- the turn that used up its resumes
) STRICT;

CREATE TABLE events (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    agent        TEXT NOT NULL,
    event_key    TEXT NOT NULL, -- its session and route
    source       TEXT NOT NULL,
    deferred     BOOLEAN NOT NULL,
    not_before   INTEGER NOT NULL DEFAULT 0,
    failed_turns INTEGER NOT NULL DEFAULT 0,
    run          TEXT REFERENCES runs (id), -- the turn that has taken it
    task         TEXT, -- the run whose result it is
    created_at   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    wake         TEXT NOT NULL, -- json
    text         TEXT NOT NULL,
    input        TEXT -- json
) STRICT;
CREATE INDEX events_by_source ON events (source);
CREATE INDEX events_by_run ON events (run, agent, deferred);

CREATE TABLE heartbeats (
    agent         TEXT PRIMARY KEY,
    scratch       TEXT NOT NULL DEFAULT '',
    revision      INTEGER NOT NULL DEFAULT 0,
    last_alert    TEXT,
    last_alert_at INTEGER
) STRICT;

CREATE TABLE messages (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    run         TEXT,
    job         TEXT,
    route       TEXT NOT NULL,
    notice      BOOLEAN NOT NULL,
    status      TEXT NOT NULL,
    error       TEXT,
    sender      TEXT, -- the gateway of the latest try
    tries       INTEGER NOT NULL DEFAULT 0,
    failures    INTEGER NOT NULL DEFAULT 0,
    doubts      INTEGER NOT NULL DEFAULT 0,
    doubted_at  INTEGER NOT NULL DEFAULT 0, -- the start of the first try that is in doubt, or else of the latest
    is_markdown BOOLEAN NOT NULL,
    stuck       BOOLEAN NOT NULL DEFAULT FALSE, -- its wait has been reported
    stays       BOOLEAN NOT NULL DEFAULT FALSE, -- a notice that is not to go by `owner_fallback` too
    next_try_at INTEGER NOT NULL DEFAULT 0,
    created_at  INTEGER NOT NULL,
    queued_at   INTEGER NOT NULL -- anew at `outbox retry`
) STRICT;
CREATE INDEX messages_by_run ON messages (run) WHERE run IS NOT NULL;
CREATE INDEX messages_by_age ON messages (queued_at);
CREATE INDEX messages_by_route ON messages (route, seq);
CREATE INDEX messages_by_status ON messages (status, seq);
CREATE INDEX messages_waiting ON messages (status, route, seq) WHERE status = 'pending' OR status = 'sending';

CREATE TABLE parts (
    message      TEXT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    number       INTEGER NOT NULL,
    provider_id  TEXT,
    delivered_at INTEGER,
    text         TEXT NOT NULL, -- its piece of the message
    to_send      TEXT, -- where that differs
    PRIMARY KEY (message, number)
) STRICT;
CREATE INDEX parts_by_receipt ON parts (provider_id) WHERE provider_id <> message; -- not those of the inbox

-- A row outlives its channel's table in the config, so that a half-saved file costs no read position.
CREATE TABLE channels (
    name         TEXT PRIMARY KEY,
    position     TEXT, -- in its service's own form
    switch       TEXT, -- what `channels start` or `stop` last said
    starts       INTEGER NOT NULL DEFAULT 0,
    polled_at    INTEGER,
    listen_error TEXT,
    sent_at      INTEGER,
    send_error   TEXT,
    refused      TEXT NOT NULL DEFAULT '[]' -- json
) STRICT;

-- The chat messages that have been admitted. It outlives their runs.
CREATE TABLE heard (
    channel TEXT NOT NULL,
    key     TEXT NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (channel, key)
) STRICT;
CREATE INDEX heard_by_age ON heard (at);

CREATE TABLE chats (
    route       TEXT PRIMARY KEY,
    session     TEXT NOT NULL,
    sender      TEXT NOT NULL, -- who spoke last
    last_turn   INTEGER NOT NULL, -- the `seq` of its run
    noted_until INTEGER NOT NULL DEFAULT 0 -- the `seq` of the last message from a job that the session has been shown
) STRICT;

CREATE TABLE faults (
    cause      TEXT PRIMARY KEY,
    failing    BOOLEAN NOT NULL,
    release_at INTEGER, -- when a notice that is held back goes out
    fault      TEXT NOT NULL -- json
) STRICT;
CREATE INDEX faults_held ON faults (release_at) WHERE release_at IS NOT NULL;

CREATE VIEW live_gateways AS SELECT * FROM gateways WHERE heir IS NULL AND state <> 'stopped';

CREATE VIEW pinned_runs AS
SELECT id, status, coalesce((SELECT gateway FROM pins WHERE agent = home), pin) AS pin FROM runs;

-- The runs that have ended, but for the latest of each job, and the latest that was no skip.
CREATE VIEW prunable_runs AS
SELECT seq, job, status, ended_at,
       (status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL)
       OR coalesce(handover, '') IN ('queued', 'blocked')
       OR EXISTS (SELECT 1 FROM messages WHERE messages.run = past.id AND NOT notice
                                           AND messages.status NOT IN ('delivered', 'dismissed')) AS is_unsettled
FROM runs AS past
WHERE ended_at IS NOT NULL
  -- A goal that is blocked would go on by itself once the run that blocks it was gone.
  AND NOT (status = 'lost' AND resolution IS NULL
           AND EXISTS (SELECT 1 FROM goals WHERE (goals.id = past.goal OR goals.session = past.session) AND goals.ended_at IS NULL))
  AND (NOT EXISTS (SELECT 1 FROM jobs WHERE name = past.job)
       OR EXISTS (SELECT 1 FROM runs WHERE job = past.job AND seq > past.seq
                                       AND (status <> 'skipped' OR past.status = 'skipped')));

CREATE VIEW backlog AS
SELECT *, attempt = 0 OR coalesce(waits_for, '') NOT IN ('approval', 'children') AND EXISTS
          (SELECT 1 FROM attempts WHERE run = runs.id AND number = runs.attempt AND finish_reason = 'parked') AS is_idle
FROM runs WHERE ended_at IS NULL AND origin IN ('hook', 'stream', 'on_exit', 'after', 'gmail');

-- The turns that have their session to themselves. One that waits for its tasks is isolated, and keeps nobody out.
CREATE VIEW lane_holders AS
SELECT id, session, origin, route, asked_by FROM runs
WHERE status IN ('running', 'waiting') AND session IS NOT NULL AND coalesce(waits_for, '') <> 'children';

-- The runs of goals, each with what it is to its goal.
CREATE VIEW goal_runs AS
SELECT *, CASE WHEN parent IS NOT NULL THEN 'task' WHEN session IS NOT NULL THEN 'segment'
               WHEN agent IS NOT NULL THEN 'evaluation' ELSE 'memo' END AS part
FROM runs WHERE goal IS NOT NULL;

-- For each run, one that it has to wait for, if there is any.
CREATE VIEW blockers AS
SELECT id, coalesce(
    -- A session runs one turn at a time.
    (SELECT id FROM lane_holders WHERE run.session IS NOT NULL AND session = run.session),
    -- A chat needs no place in a pool, and keeps its place on the lane against all but a tick. It passes a segment.
    (SELECT id FROM runs WHERE run.rank > 0 AND run.session IS NOT NULL
        AND status = 'queued' AND pool = 'none' AND session = run.session AND (seq < run.seq OR run.origin = 'goal')
        LIMIT 1),
    -- An event waits for the first in its job's backlog.
    (SELECT id FROM backlog WHERE run.rank = 4 AND job = run.job AND seq < run.seq ORDER BY seq LIMIT 1),
    -- A job's runs go in order, but a backfill lets the others pass, and what a person resolved goes first.
    (SELECT id FROM runs WHERE run.in_line AND run.attempt = 0
        AND job = run.job AND ended_at IS NULL AND (in_line OR origin = 'manual')
        AND (attempt > 0
             OR seq < run.seq AND run.origin <> 'resolve' AND (origin <> 'backfill' OR run.origin = 'backfill'))
        LIMIT 1)
) AS blocker
FROM runs AS run;
