CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE shelves (
    id       INTEGER PRIMARY KEY CHECK (id < 8192), -- it must fit in a passage's id
    name     TEXT NOT NULL UNIQUE,
    passages INTEGER NOT NULL
) STRICT;

CREATE TABLE documents (
    id         INTEGER PRIMARY KEY, -- that of its first passage
    passages   INTEGER NOT NULL,
    shelf      INTEGER NOT NULL,
    collection TEXT NOT NULL, -- a note's folder, or else the document's kind
    key        ANY NOT NULL, -- a note's path, or else the `seq` of its record
    thread     TEXT, -- the same for the turns of one session on one day
    stamp      TEXT, -- changes with a note's file
    problem    TEXT, -- why a note has no passages
    at         INTEGER NOT NULL,
    source     TEXT NOT NULL, -- json
    UNIQUE (collection, key)
) STRICT;
CREATE INDEX documents_by_thread ON documents (thread, id) WHERE thread IS NOT NULL;
CREATE INDEX documents_skipped ON documents (collection, key) WHERE problem IS NOT NULL;

CREATE TABLE passages (
    id         INTEGER PRIMARY KEY,
    document   INTEGER NOT NULL,
    speaker    TEXT,
    is_exposed INTEGER NOT NULL,
    text       TEXT NOT NULL
) STRICT;

-- Its rows have the ids of the passages.
CREATE VIRTUAL TABLE search USING fts5 (
    words, parts,
    content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);
