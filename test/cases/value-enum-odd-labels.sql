-- Every ENUM and SET value keeps its position, whatever its label holds.
-- once
CREATE TABLE t (k ENUM('a,b','it''s','back\\slash','','x\ny','2','1','"q"','a)b') NOT NULL, n INT NOT NULL, e ENUM('3','2','1','0','\\N','NULL','tab\there'), s SET('it''s','\\','4','1',' lead'), PRIMARY KEY (k,n));
INSERT INTO t VALUES (1,1,1,1),(2,1,2,2),(3,1,3,4),(4,1,4,8),(5,1,5,16),(6,1,6,31),(7,1,7,0),(8,1,NULL,NULL),(9,1,1,12);
-- then
UPDATE t SET e=3, s=5 WHERE k+0 IN (1,3,4,6);
DELETE FROM t WHERE k+0 IN (2,7);
INSERT INTO t VALUES (5,2,4,9);
