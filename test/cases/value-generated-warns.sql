-- Rows whose generated column raised a warning when they were written still restore.
-- once
SET sql_mode='';
CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(20), num INT AS (CAST(code AS SIGNED)) STORED);
INSERT INTO t (id,code) VALUES (1,'12'),(2,'7b'),(3,'none');
