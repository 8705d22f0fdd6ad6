-- Check: no submitted row waits for an administrator's review.
-- Layer: intake
-- Looks among: submission_reviews
-- Remedy: approve or reject it with a submission of the kind review
SELECT review_id, 'waits_for_review' AS _code, [operation, table_name, reason] AS _facts, worded(_code, _facts) AS detail
FROM submission_reviews WHERE status = 'waiting';
