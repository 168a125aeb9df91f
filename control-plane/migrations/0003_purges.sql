-- The latest purges of caches, which every edge reads in order.
CREATE TABLE purges (
    number BIGINT PRIMARY KEY,
    -- The edge that made it, or nothing for one that came through the API.
    edge TEXT NOT NULL,
    -- JSON.
    purge TEXT NOT NULL
);
