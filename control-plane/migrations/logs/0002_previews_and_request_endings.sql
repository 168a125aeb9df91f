-- `counts` is production's.
ALTER TABLE log_counts ADD COLUMN preview_counts TEXT NOT NULL DEFAULT '{}';

-- A request's ID ends in the same eight characters as those of the requests that it makes to its own site.
DROP INDEX log_lines_by_request;
CREATE INDEX log_lines_by_request ON log_lines (site, substr(request, 19), id);
