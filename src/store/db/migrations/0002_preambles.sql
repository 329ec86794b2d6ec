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
