-- 12,000,000 rows of three integers.
SET SESSION sql_log_bin = 0, cte_max_recursion_depth = 4000;
CREATE TABLE counters (id BIGINT PRIMARY KEY, owner INT NOT NULL, n INT NOT NULL);
INSERT INTO counters
WITH RECURSIVE k(n) AS (SELECT 0 UNION ALL SELECT n+1 FROM k WHERE n < 3999)
SELECT i, CRC32(i) % 1000000, CRC32(i+1) % 100 FROM (SELECT a.n*4000+b.n i FROM k a, k b WHERE a.n < 3000 ORDER BY 1) t;
ANALYZE TABLE counters;
