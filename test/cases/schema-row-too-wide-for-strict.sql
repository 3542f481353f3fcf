-- A table that was created with innodb_strict_mode off restores onto a server with default settings.
-- once
SET SESSION innodb_strict_mode=OFF;
SET SESSION group_concat_max_len=100000;
SELECT CONCAT('CREATE TABLE t (id INT PRIMARY KEY,', GROUP_CONCAT('f', n, ' VARCHAR(10)'), ')') INTO @s FROM (WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n+1 FROM r WHERE n<220) SELECT n FROM r) x;
PREPARE s FROM @s; EXECUTE s;
INSERT INTO t (id,f1) VALUES (1,'a'),(2,'b'),(3,'c');
