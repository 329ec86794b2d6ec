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

-- The jobs added by command that take a secret from a variable or a file. They are looked up before each command.
CREATE INDEX jobs_with_secrets ON jobs (source, removed_at)
    WHERE spec LIKE '%:{_env_:%' OR spec LIKE '%:{_file_:%';

-- The last text that a job's model gave beside the quiet token, and when that was sent.
ALTER TABLE jobs ADD COLUMN remark TEXT;
ALTER TABLE jobs ADD COLUMN remarked_at INTEGER;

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

-- The wait for the next call to each job with `expect`.
CREATE TABLE expectations (
    job      TEXT PRIMARY KEY REFERENCES jobs (name) ON DELETE CASCADE,
    check_at INTEGER, -- when the sweeper next has to look at it
    state    TEXT NOT NULL -- json
) STRICT;
CREATE INDEX expectations_due ON expectations (check_at) WHERE check_at IS NOT NULL;
