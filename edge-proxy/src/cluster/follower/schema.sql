-- The view and the bookmark. Whatever is sealed is JSON, under a key derived from the edge's own.
CREATE TABLE state (name TEXT PRIMARY KEY, sealed BLOB NOT NULL);

CREATE TABLE sites (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    -- The last pass over the feed that named it.
    pass INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    changed_at INTEGER NOT NULL,
    -- When to fetch what it lacks. NULL if there is nothing to try.
    due_at INTEGER,
    is_awaited INTEGER NOT NULL DEFAULT 1,
    -- An object has been lost, so each deploy must be looked over.
    is_repair INTEGER NOT NULL DEFAULT 0,
    -- `uses` has no more for it than its deploys need.
    is_swept INTEGER NOT NULL DEFAULT 0,
    -- Its deploys that cannot be served, as JSON.
    unserved TEXT,
    -- Both sealed: what the control plane would have served, and what is.
    record BLOB NOT NULL,
    routes BLOB
);
CREATE INDEX sites_by_name ON sites (name);
CREATE INDEX sites_due ON sites (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sites_awaited ON sites (name) WHERE is_awaited;
CREATE INDEX sites_unswept ON sites (id) WHERE NOT is_swept;
CREATE INDEX sites_unserved ON sites (changed_at) WHERE unserved IS NOT NULL;

CREATE TABLE hosts (host TEXT, site TEXT, is_domain INTEGER NOT NULL, PRIMARY KEY (host, site)) WITHOUT ROWID;
CREATE INDEX hosts_by_site ON hosts (site);

-- Which sites need each object. A release's images are under the empty ID.
CREATE TABLE uses (site TEXT, digest TEXT, PRIMARY KEY (site, digest)) WITHOUT ROWID;
CREATE INDEX uses_by_digest ON uses (digest);

-- Objects that may be unused. One is removed at the sweep after the one that finds it ripe.
CREATE TABLE garbage (digest TEXT PRIMARY KEY, is_ripe INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;

-- Functions' purges that the control plane has not taken yet, as JSON.
CREATE TABLE purges (number INTEGER PRIMARY KEY AUTOINCREMENT, site TEXT NOT NULL, purge TEXT NOT NULL);
CREATE INDEX purges_by_site ON purges (site);
