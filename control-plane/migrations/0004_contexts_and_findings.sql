-- `variables` is production's. This has those of every other context, sealed, or is empty.
ALTER TABLE sites ADD COLUMN context_variables TEXT NOT NULL DEFAULT '';
-- One of its domains, or empty if it has none.
ALTER TABLE sites ADD COLUMN primary_domain TEXT NOT NULL DEFAULT '';
UPDATE sites SET primary_domain = COALESCE(
    (SELECT host FROM domains WHERE domains.site = sites.id ORDER BY LENGTH(host), host LIMIT 1), '');
-- Each publish and rollback takes the next ticket as it begins. It cannot undo one with a higher ticket.
ALTER TABLE sites ADD COLUMN last_ticket BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sites ADD COLUMN published_ticket BIGINT NOT NULL DEFAULT 0;

-- It has been published, or was made for that. It answers only while it is published.
ALTER TABLE deploys ADD COLUMN production BIGINT NOT NULL DEFAULT 0;
UPDATE deploys SET production = 1
    WHERE height > 0 OR context = 'production'
    OR id IN (SELECT detail FROM audit WHERE action = 'deploy.publish');
-- The names of the findings that its owner has accepted, as JSON.
ALTER TABLE deploys ADD COLUMN accepted TEXT NOT NULL DEFAULT '[]';
-- The digest of production's variables when its functions last loaded with them, or empty.
ALTER TABLE deploys ADD COLUMN loaded_with TEXT NOT NULL DEFAULT '';
