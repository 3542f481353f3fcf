-- A generated column that was defined over a latin1 connection computes the same text after a restore.
-- once
SET NAMES latin1;
SET @s = CONCAT('CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(20), g VARCHAR(40) AS (CONCAT(a,''', CONVERT(x'B0' USING latin1), 'C'')) STORED)');
PREPARE s FROM @s; EXECUTE s;
INSERT INTO t (id,a) VALUES (1,'10'),(2,'20'),(3,'30');
