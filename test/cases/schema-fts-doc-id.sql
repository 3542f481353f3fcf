-- A table with its own FTS_DOC_ID column restores, although InnoDB wants those ids in rising order.
-- once
CREATE TABLE t (slug VARCHAR(20) PRIMARY KEY, FTS_DOC_ID BIGINT UNSIGNED NOT NULL, body TEXT, UNIQUE KEY FTS_DOC_ID_INDEX (FTS_DOC_ID), FULLTEXT KEY (body));
INSERT INTO t VALUES ('d',1,'first'),('c',2,'second'),('b',3,'third'),('a',4,'fourth');
