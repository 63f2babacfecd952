SELECT
  part.rowid,
  part.time_created,
  coalesce(part.data ->> '$.state.status', part.data ->> '$.time.end', ''),
  coalesce(part.data ->> '$.state.status' IN ('pending', 'running'), 0)
    OR (part.data ->> '$.type' = 'text' AND message.data ->> '$.role' = 'assistant' AND part.data ->> '$.time.end' IS NULL),
  json_object(
    'session', coalesce(session.parent_id, session.id), 'cwd', session.directory, 'version', session.version,
    'role', message.data ->> '$.role', 'time', part.time_created, 'part', json(part.data)
  )
FROM part JOIN session ON session.id = part.session_id LEFT JOIN message ON message.id = part.message_id
WHERE part.rowid > ?1 OR part.rowid IN (SELECT value FROM json_each(?2))
ORDER BY part.rowid
