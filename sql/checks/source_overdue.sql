-- Check: each source that declares how often it sends has sent within one and a half times that.
-- Layer: intake
-- When: the clock moves
-- Remedy: look at the sender, or correct the source's `every`
SELECT expected.source, every_seconds, timezone(lake_zone(), max(received_at)) AS last_delivery
FROM lake_sources() AS expected
LEFT JOIN deliveries ON deliveries.source = expected.source AND status = 'loaded'
GROUP BY expected.source, every_seconds
HAVING coalesce(seconds_between(max(received_at), lake_clock()) > 1.5 * every_seconds, true);
