-- The system prompt and the tools of a turn. Many turns share one, and it is kept for as long as a step names it.
CREATE TABLE preambles (
    hash     TEXT PRIMARY KEY,
    preamble TEXT NOT NULL -- json
) STRICT;

-- The hash that the step's action has too, to be searched by.
ALTER TABLE steps ADD COLUMN preamble TEXT;
CREATE INDEX steps_by_preamble ON steps (preamble) WHERE preamble IS NOT NULL;

-- For each model that cannot be shown all of the turn, what is left out (json).
ALTER TABLE turns ADD COLUMN omitted TEXT NOT NULL DEFAULT '{}';
-- Whether an outsider may have influenced what the model wrote, and the chat with others that the turn worked for.
-- Format 1 recorded neither, so its answers are not trusted, and each of its chats counts as a stranger's.
ALTER TABLE turns ADD COLUMN is_exposed BOOLEAN NOT NULL DEFAULT TRUE;
ALTER TABLE turns ADD COLUMN chat TEXT;
UPDATE turns SET chat = session WHERE session LIKE '%:%';
-- Whether the results of its tools have been cut, some time after it was summarised.
ALTER TABLE turns ADD COLUMN is_condensed BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX turns_by_age ON turns (is_condensed, created_at);

-- The jobs added by command that take a secret from a variable or a file. They are looked up before each command.
CREATE INDEX jobs_with_secrets ON jobs (source, removed_at)
    WHERE spec LIKE '%:{_env_:%' OR spec LIKE '%:{_file_:%';

-- The last text that a job's model gave beside the quiet token, and when that was sent.
ALTER TABLE jobs ADD COLUMN remark TEXT;
ALTER TABLE jobs ADD COLUMN remarked_at INTEGER;

-- What a recurring prompt job last reported, and when a job last told of each tool whose calls all failed.
ALTER TABLE jobs ADD COLUMN last_report TEXT; -- json
ALTER TABLE jobs ADD COLUMN reported_failures TEXT; -- json
-- The tools that the first line of a result tells of.
ALTER TABLE messages ADD COLUMN failed_tools TEXT; -- json

CREATE INDEX runs_blocked ON runs (seq) WHERE handover = 'blocked';

-- One stream of what a step's command printed. It outlives its run while a message or an input refers to it.
CREATE TABLE outputs (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT,
    run          TEXT NOT NULL,
    step         INTEGER NOT NULL,
    stream       TEXT NOT NULL,
    length       INTEGER NOT NULL, -- in bytes, with those that were cut
    kept_bytes   INTEGER NOT NULL, -- the size of its pages, which is 0 once they are pruned
    result_bytes INTEGER NOT NULL, -- how much of it the step's result has
    is_result    BOOLEAN NOT NULL DEFAULT FALSE, -- whether it stands in for the `output` of its run
    UNIQUE (run, step, stream)
) STRICT;
CREATE INDEX outputs_kept ON outputs (seq) WHERE kept_bytes > 0;

CREATE TABLE output_pages (
    output INTEGER NOT NULL REFERENCES outputs (seq) ON DELETE CASCADE,
    start  INTEGER NOT NULL,
    text   TEXT NOT NULL,
    PRIMARY KEY (output, start)
) STRICT;

-- The outputs that come before the `stdout` and the `stderr` in the step's result.
ALTER TABLE steps ADD COLUMN stdout INTEGER;
ALTER TABLE steps ADD COLUMN stderr INTEGER;

-- The output that comes after the input's own text.
ALTER TABLE inputs ADD COLUMN output INTEGER;
CREATE INDEX inputs_by_output ON inputs (output) WHERE output IS NOT NULL;

-- The output that stands in for the part's text, and the offset at which the part begins. That offset counts in the
-- result's text once its terminal codes are removed, so it is not an offset of `output_pages`.
ALTER TABLE parts ADD COLUMN output INTEGER;
ALTER TABLE parts ADD COLUMN output_start INTEGER;
CREATE INDEX parts_by_output ON parts (output) WHERE output IS NOT NULL;

-- The jobs that each job follows with `after`.
CREATE TABLE upstreams (
    job         TEXT NOT NULL REFERENCES jobs (name) ON DELETE CASCADE,
    upstream    TEXT NOT NULL,
    run         TEXT, -- the upstream's run that counts towards the next firing of a join; it may have been pruned
    ended_at    INTEGER,
    is_expected BOOLEAN NOT NULL DEFAULT FALSE,
    was_awaited BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (job, upstream)
) STRICT;
CREATE INDEX upstreams_by_name ON upstreams (upstream, job);
INSERT INTO upstreams (job, upstream) SELECT name, follows FROM jobs WHERE follows IS NOT NULL;
DROP INDEX jobs_by_upstream;
ALTER TABLE jobs DROP COLUMN follows;

-- The time after which the run's `max_late` forbids its first start.
ALTER TABLE runs ADD COLUMN start_by INTEGER;
CREATE INDEX runs_expiring ON runs (status, start_by) WHERE status = 'queued' AND start_by > 0;

-- Whether the failures of its job have put the run off.
ALTER TABLE runs ADD COLUMN is_backing_off BOOLEAN NOT NULL DEFAULT FALSE;

-- The turns that have their session to themselves. One that waits for its tasks is isolated, and keeps nobody out.
-- Neither does a job's turn that waits for a person. `blockers` is unchanged, but depends on this view.
DROP VIEW blockers;
DROP VIEW lane_holders;
CREATE VIEW lane_holders AS
SELECT id, session, origin, route, asked_by FROM runs
WHERE status IN ('running', 'waiting') AND session IS NOT NULL AND coalesce(waits_for, '') <> 'children'
  AND NOT (coalesce(waits_for, '') = 'approval' AND pool <> 'none' AND origin <> 'goal' AND goal IS NULL);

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

ALTER TABLE runs ADD COLUMN lock_name TEXT;
CREATE UNIQUE INDEX one_run_a_lock ON runs (lock_name) WHERE lock_name IS NOT NULL AND status IN ('running', 'waiting');
CREATE INDEX lock_waiters ON runs (lock_name, status, (attempt = 0), (origin = 'backfill'), (coalesce(due_at, created_at)), seq)
    WHERE lock_name IS NOT NULL AND status = 'queued';
CREATE INDEX lock_waiters_by_rank ON runs (status, rank, lock_name) WHERE lock_name IS NOT NULL AND status = 'queued';

CREATE VIEW lock_holders AS
SELECT id, job, lock_name FROM runs WHERE lock_name IS NOT NULL AND status IN ('running', 'waiting');

-- The runs that wait for a lock and for no other run. The last four columns give their order.
CREATE VIEW lock_queue AS
SELECT id, job, lock_name, attended, agent,
       -- A slot keeps its place during the boot delay, so that missed slots start in their order.
       CASE WHEN origin = 'schedule' AND attempt = 0 AND NOT is_backing_off THEN 0 ELSE not_before END AS queued_from,
       coalesce((SELECT gateway FROM pins WHERE pins.agent = home), pin) AS pin,
       attempt = 0 AS is_new, origin = 'backfill' AS is_backfill, coalesce(due_at, created_at) AS due_at, seq
FROM runs AS waiter
WHERE lock_name IS NOT NULL AND status = 'queued' AND rank + 0 < 4
  AND (SELECT blocker FROM blockers WHERE blockers.id = waiter.id) IS NULL;

-- The jobs that run at boot or only by hand. They have neither a cursor nor events to be found by.
CREATE INDEX jobs_without_slots ON jobs (removed_at)
    WHERE timing LIKE '__trigger_:_boot_%' OR timing LIKE '__trigger_:_manual_%';

-- When the job's latest success ended, and how long its latest run took. They outlive the runs, for the metrics.
ALTER TABLE jobs ADD COLUMN last_success_at INTEGER;
ALTER TABLE jobs ADD COLUMN last_duration INTEGER;
UPDATE jobs SET
    last_success_at = coalesce((SELECT ended_at FROM runs WHERE job = name AND status || '' = 'succeeded'
                                  AND origin <> 'wake' ORDER BY seq DESC LIMIT 1), watermark),
    last_duration = (SELECT ended_at - started_at FROM runs WHERE job = name AND origin <> 'wake'
                       AND status || '' IN ('succeeded', 'failed', 'timed_out') ORDER BY seq DESC LIMIT 1);

-- When the attempt's run was found to have worked for its `warn_after`. At most one attempt of a run has it.
ALTER TABLE attempts ADD COLUMN slow_at INTEGER;

-- The runs that have ended, and that no goal needs. How many of its latest a job keeps is up to the config.
DROP VIEW prunable_runs;
CREATE VIEW prunable_runs AS
SELECT seq, job, status, ended_at,
       (status = 'lost' AND reason = 'uncertain_effect' AND resolution IS NULL)
       OR coalesce(handover, '') IN ('queued', 'blocked')
       OR EXISTS (SELECT 1 FROM messages WHERE messages.run = past.id AND NOT notice
                                           AND messages.status NOT IN ('delivered', 'dismissed')) AS is_unsettled
FROM runs AS past
WHERE ended_at + 0 IS NOT NULL
  -- A goal that is blocked would go on by itself once the run that blocks it was gone.
  AND NOT (status = 'lost' AND resolution IS NULL
           AND EXISTS (SELECT 1 FROM goals WHERE (goals.id = past.goal OR goals.session = past.session) AND goals.ended_at IS NULL));

-- The lost runs that nobody has resolved. One that cannot have taken effect, and that is neither a goal's nor its job's
-- latest, needs attention only for a while, however long it is kept. `fades_from` is when that while began.
CREATE VIEW unresolved_runs AS
SELECT seq, job, origin,
       CASE WHEN coalesce(reason, '') <> 'uncertain_effect' AND goal IS NULL
             AND (NOT EXISTS (SELECT 1 FROM jobs WHERE name = past.job)
                  OR EXISTS (SELECT 1 FROM runs WHERE job = past.job AND seq > past.seq AND status <> 'skipped'))
            THEN ended_at END AS fades_from
FROM runs AS past WHERE status = 'lost' AND resolution IS NULL;

-- The wait for the next call to each job with `expect`.
CREATE TABLE expectations (
    job      TEXT PRIMARY KEY REFERENCES jobs (name) ON DELETE CASCADE,
    check_at INTEGER, -- when the sweeper next has to look at it
    state    TEXT NOT NULL -- json
) STRICT;
CREATE INDEX expectations_due ON expectations (check_at) WHERE check_at IS NOT NULL;

-- The files that came or go with messages. The bytes have a table of their own, so that a change of `stored_at` does
-- not write them again.
CREATE TABLE files (
    hash       TEXT PRIMARY KEY,
    bytes      INTEGER NOT NULL,
    stored_at  INTEGER NOT NULL -- when it last came or was queued
) STRICT;

CREATE TABLE file_contents (
    hash    TEXT PRIMARY KEY REFERENCES files (hash) ON DELETE CASCADE,
    content BLOB NOT NULL
) STRICT;

-- The messages and the chat turns that have a file. The file is not pruned while one of them is unfinished.
CREATE TABLE file_uses (
    hash    TEXT NOT NULL,
    message TEXT REFERENCES messages (id) ON DELETE CASCADE,
    run     TEXT REFERENCES runs (id) ON DELETE CASCADE
) STRICT;
CREATE INDEX file_uses_by_hash ON file_uses (hash);
CREATE INDEX file_uses_by_message ON file_uses (message);
CREATE INDEX file_uses_by_run ON file_uses (run);

ALTER TABLE parts ADD COLUMN files TEXT; -- json
ALTER TABLE parts ADD COLUMN buttons TEXT; -- json
-- Whether the service has rejected this file, so that the other parts go first.
ALTER TABLE parts ADD COLUMN is_deferred BOOLEAN NOT NULL DEFAULT FALSE;
-- The goal whose question the message asks.
ALTER TABLE messages ADD COLUMN asking_goal TEXT;
-- The goal whose status the message reports.
ALTER TABLE messages ADD COLUMN reported_goal TEXT;
CREATE INDEX messages_by_goal ON messages (asking_goal, seq) WHERE asking_goal IS NOT NULL;

-- How long the request waits, which was always half an hour, and the answer if it is a question.
ALTER TABLE approvals ADD COLUMN timeout INTEGER NOT NULL DEFAULT 1800000;
ALTER TABLE approvals ADD COLUMN answer TEXT;

-- The latest step whose text was sent to the run's chat as progress.
ALTER TABLE runs ADD COLUMN narrated_step INTEGER NOT NULL DEFAULT 0;

-- What the owner has chosen for a session's chat turns with `/model` and `/think`.
CREATE TABLE chat_settings (
    session   TEXT PRIMARY KEY,
    model     TEXT,
    reasoning TEXT
) STRICT;

-- The files that no waiting message and no unfinished run has.
CREATE VIEW unused_files AS
SELECT hash, bytes, stored_at FROM files WHERE NOT EXISTS
    (SELECT 1 FROM file_uses LEFT JOIN messages ON messages.id = message LEFT JOIN runs ON runs.id = file_uses.run
     WHERE file_uses.hash = files.hash
       AND (messages.status IN ('pending', 'sending') OR runs.status IN ('queued', 'running', 'waiting')));

-- The OAuth sign-in to each MCP server. A backup leaves these rows out.
CREATE TABLE sign_ins (
    server  TEXT PRIMARY KEY,
    sign_in TEXT NOT NULL -- json
) STRICT;

-- The images in the result of a tool call (json).
ALTER TABLE steps ADD COLUMN images TEXT;

-- What a model had written when its call was stopped or broke off. It is shown to people, and never sent to a model.
ALTER TABLE steps ADD COLUMN partial_text TEXT;
-- The title that the owner has given to the conversation.
ALTER TABLE chat_settings ADD COLUMN title TEXT;
-- The conversation that shows the message, whatever its route.
ALTER TABLE messages ADD COLUMN session TEXT;
CREATE INDEX messages_by_session ON messages (session, seq) WHERE session IS NOT NULL;
-- Only a message to the inbox can be unread.
ALTER TABLE messages ADD COLUMN is_unread BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX messages_unread ON messages (seq) WHERE is_unread;
