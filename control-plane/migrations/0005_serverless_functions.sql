-- A deploy's serverless functions, as the API lists them.
ALTER TABLE deploys ADD COLUMN serverless TEXT NOT NULL DEFAULT '[]';
