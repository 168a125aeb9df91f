-- The sites' logs and counts, in the dialect of the main schema. `site` is always a site's ID.

-- A writer locks the site's row, so lines become visible in the order of their IDs.
CREATE TABLE log_sites (
    site TEXT PRIMARY KEY,
    -- The ID of its newest line.
    head BIGINT NOT NULL,
    -- Of all the lines that it has ever had.
    bytes BIGINT NOT NULL
);

CREATE TABLE log_lines (
    site TEXT NOT NULL,
    id BIGINT NOT NULL,
    -- The site's `bytes` before this line.
    first_byte BIGINT NOT NULL,
    at BIGINT NOT NULL,
    -- From 0 for debug to 3 for error.
    level BIGINT NOT NULL,
    from_platform BIGINT NOT NULL,
    -- These three are empty for none.
    function_name TEXT NOT NULL,
    request TEXT NOT NULL,
    deploy TEXT NOT NULL,
    message TEXT NOT NULL,
    dropped BIGINT NOT NULL,
    PRIMARY KEY (site, id)
);
CREATE INDEX log_lines_by_request ON log_lines (site, request, id);

-- The counts are JSON, for the `step` milliseconds from `at`.
CREATE TABLE log_counts (
    site TEXT NOT NULL,
    step BIGINT NOT NULL,
    at BIGINT NOT NULL,
    counts TEXT NOT NULL,
    PRIMARY KEY (site, step, at)
);

-- The last shipment stored from each run of an edge or an agent.
CREATE TABLE log_senders (sender TEXT PRIMARY KEY, shipment BIGINT NOT NULL, seen_at BIGINT NOT NULL);
