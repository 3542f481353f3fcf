-- Two tables that swap names under ANSI_QUOTES are both read again, even if a name ends in a backslash.
-- once
CREATE TABLE `a\` (id INT PRIMARY KEY, v INT); CREATE TABLE b (id INT PRIMARY KEY, v INT);
INSERT INTO `a\` VALUES (1,1),(2,2); INSERT INTO b VALUES (1,5),(2,6);
-- then
SET sql_mode='ANSI_QUOTES';
PREPARE s FROM 'RENAME TABLE "a\\" TO "x", "b" TO "a\\", "x" TO "b"'; EXECUTE s;
