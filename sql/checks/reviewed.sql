-- Check: no submitted row waits for an administrator's review.
-- Layer: intake
-- Looks among: submission_reviews
-- Remedy: approve or reject it with a submission of the kind review
SELECT review_id, format('{} in {} waits, since {}', operation, table_name, reason) AS detail
FROM submission_reviews WHERE status = 'waiting';
