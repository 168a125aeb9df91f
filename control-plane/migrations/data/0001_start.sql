-- An owner is a site's ID for its Blobs, and `ID/forms` for its form submissions.

-- `store` and `name` are in hex, so that every collation sorts them by their bytes.
CREATE TABLE data_blobs (
    owner TEXT NOT NULL,
    store TEXT NOT NULL,
    name TEXT NOT NULL,
    etag TEXT NOT NULL,
    -- What it counts against the quota.
    cost BIGINT NOT NULL,
    size BIGINT NOT NULL,
    -- Its key in the object store, or empty if `content` holds it.
    object TEXT NOT NULL,
    -- Of that object, or empty if the object is a deploy's.
    digest TEXT NOT NULL,
    metadata TEXT NOT NULL,
    -- In Base64.
    content TEXT NOT NULL,
    PRIMARY KEY (owner, store, name)
);

-- Every write locks its owner's row first.
CREATE TABLE data_usage (owner TEXT PRIMARY KEY, bytes BIGINT NOT NULL);

-- Objects that no blob names: replaced ones, and uploads in progress.
CREATE TABLE data_garbage (
    object TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    size BIGINT NOT NULL,
    due_at BIGINT NOT NULL
);
CREATE INDEX data_garbage_by_owner ON data_garbage (owner);
