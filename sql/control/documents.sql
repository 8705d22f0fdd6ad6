-- Grain: one row per unstructured file that was submitted to a folder.
-- Meaning: its metadata. The file is in the archive, under its sha256.
-- Kind: view
-- Column dir_id: The folder.
-- Column metadata: What was said about it, as a list of NAME=VALUE.
SELECT
    json_extract_string(mapping, '$.dir_id') AS dir_id, name,
    coalesce(json_extract_string(mapping, '$.metadata[*]'), []) AS metadata,
    bytes, sha256, source, received_at, delivery_id
FROM deliveries
WHERE status = 'loaded' AND dir_id IS NOT NULL;
