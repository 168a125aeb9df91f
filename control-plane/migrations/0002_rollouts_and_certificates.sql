-- The state is JSON. Only the newest rollout can be in progress.
CREATE TABLE rollouts (id BIGINT PRIMARY KEY, state TEXT NOT NULL);

CREATE TABLE certificates (
    host TEXT PRIMARY KEY,
    -- The digest of the chain.
    version TEXT NOT NULL,
    -- The chain and its key, sealed.
    pair TEXT NOT NULL,
    from_acme BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    not_after BIGINT NOT NULL
);
CREATE INDEX certificates_by_version ON certificates (version);

-- Hosts whose last ACME order failed. Authorities limit failures, so a restart must not forget them.
CREATE TABLE failed_orders (
    host TEXT PRIMARY KEY,
    failures BIGINT NOT NULL,
    retry_at BIGINT NOT NULL,
    error TEXT NOT NULL
);
