-- One dialect for SQLite and PostgreSQL: BIGINT and TEXT only, and no NULL. Times are milliseconds.

-- One row. Every transaction locks it first, so transactions run one at a time.
CREATE TABLE cluster (version BIGINT NOT NULL);
INSERT INTO cluster (version) VALUES (0);

-- Values are JSON.
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_at BIGINT NOT NULL);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    scope TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- 0 for never.
    expires_at BIGINT NOT NULL
);

CREATE TABLE audit (
    id BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    site TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_site ON audit (site, id);

CREATE TABLE sites (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,
    -- Sealed.
    variables TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE domains (host TEXT PRIMARY KEY, site TEXT NOT NULL);
CREATE INDEX domains_by_site ON domains (site);

CREATE TABLE deploys (
    site TEXT NOT NULL,
    id TEXT NOT NULL,
    manifest TEXT NOT NULL,
    context TEXT NOT NULL,
    message TEXT NOT NULL,
    files BIGINT NOT NULL,
    functions BIGINT NOT NULL,
    ready BIGINT NOT NULL,
    -- Its height in the site's stack of publications, or 0. The highest is the one served.
    height BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (site, id)
);

-- What each site has uploaded. A doomed blob's object is being deleted.
CREATE TABLE blobs (
    site TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    doomed BIGINT NOT NULL,
    PRIMARY KEY (site, digest)
);

-- Prefixes in the object store that are still to be deleted.
CREATE TABLE trash (prefix TEXT PRIMARY KEY, site TEXT NOT NULL);

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    announced TEXT NOT NULL,
    drained BIGINT NOT NULL,
    decommissioned BIGINT NOT NULL,
    registered_at BIGINT NOT NULL
);

-- The last word from each edge and agent, by which replicas share what they have heard.
CREATE TABLE pulses (
    role TEXT NOT NULL,
    id TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    report TEXT NOT NULL,
    PRIMARY KEY (role, id)
);

CREATE TABLE shifts (region TEXT PRIMARY KEY, target TEXT NOT NULL, percent BIGINT NOT NULL);
