-- The feed that edges follow: the version at which each site last changed. A deleted site keeps its row.
CREATE TABLE site_changes (site TEXT PRIMARY KEY, version BIGINT NOT NULL UNIQUE);
INSERT INTO site_changes (site, version) SELECT id, ROW_NUMBER() OVER (ORDER BY id) FROM sites;

-- The version at which anything else that edges see last changed.
ALTER TABLE cluster ADD COLUMN view_version BIGINT NOT NULL DEFAULT 0;

CREATE INDEX deploys_by_age ON deploys (created_at);
CREATE INDEX deploys_unfinished ON deploys (site) WHERE ready = 0;
CREATE INDEX deploys_with_functions ON deploys (site) WHERE serverless <> '[]' AND height > 0;
