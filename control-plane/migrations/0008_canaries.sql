-- Its latest canary as JSON, or null.
ALTER TABLE deploys ADD COLUMN canary TEXT NOT NULL DEFAULT 'null';
ALTER TABLE deploys ADD COLUMN is_canary BIGINT NOT NULL DEFAULT 0;
CREATE INDEX deploys_in_canary ON deploys (site) WHERE is_canary = 1;

-- When a publish that has not ended began, or 0.
ALTER TABLE deploys ADD COLUMN publishing_since BIGINT NOT NULL DEFAULT 0;
-- Why its last publish failed, or empty.
ALTER TABLE deploys ADD COLUMN failure TEXT NOT NULL DEFAULT '';
