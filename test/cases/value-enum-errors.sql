-- An ENUM's error value stays distinct from an empty label, and a label that is a number from that position.
SET SESSION sql_mode='';
CREATE TABLE t (id INT PRIMARY KEY, plain ENUM('2','1'), blank ENUM('a',''), s SET('','x'));
INSERT INTO t VALUES (1,'wrong','wrong',0),(2,1,2,1),(3,2,1,3),(4,NULL,NULL,NULL);
