-- An ENUM's error value (position 0) comes back as position 0, in a key too.
-- once
SET sql_mode='';
CREATE TABLE t (k ENUM('a','b') NOT NULL, n INT NOT NULL, e ENUM('','x'), f ENUM('p','q'), PRIMARY KEY (k,n));
INSERT INTO t VALUES ('zz',1,'zz','zz'),('a',1,'','p'),('b',1,'x',NULL),('zz',2,NULL,'q'),('a',2,'zz','zz');
-- then
SET sql_mode='';
UPDATE t SET f='nope' WHERE n=2;
INSERT INTO t VALUES ('zz',3,'','zz');
DELETE FROM t WHERE k+0=0 AND n=1;
