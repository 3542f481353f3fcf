-- shapes.ulid at ten times the size: 10,000,000 rows. Deterministic.
SET SESSION sql_log_bin = 0, cte_max_recursion_depth = 10000;
CREATE DATABASE IF NOT EXISTS large CHARACTER SET utf8mb4;
USE large;
CREATE TABLE ulid (id CHAR(26) PRIMARY KEY, pad CHAR(40));
INSERT INTO ulid
WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 9999)
SELECT CONCAT('01', LPAD(CONV(700000000000 + i * 7919, 10, 32), 8, '0'), UPPER(LEFT(MD5(i), 16))), SHA1(i)
FROM (SELECT a.n * 1000 + b.n AS i FROM s a, s b WHERE b.n < 1000) numbers ORDER BY i;
ANALYZE TABLE ulid;
