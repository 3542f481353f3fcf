-- Functional, multi-valued, invisible and full-text indexes, unenforced checks and quoted comments all come back.
-- once
CREATE TABLE t (id INT PRIMARY KEY COMMENT 'it''s `x`, "y" \\ CONSTRAINT `z` REFERENCES `q`', j JSON, a VARCHAR(30) DEFAULT (CONCAT('it''s','\\')), n INT, b BINARY(16) DEFAULT (UUID_TO_BIN(UUID())), p POINT NOT NULL SRID 4326 DEFAULT (ST_SRID(POINT(1,2),4326)), body TEXT,
 KEY f ((LOWER(a))), KEY m ((CAST(j->'$.z' AS UNSIGNED ARRAY))), KEY i (n DESC) COMMENT 'a\nb' INVISIBLE, SPATIAL KEY (p), FULLTEXT KEY (body) WITH PARSER ngram,
 CONSTRAINT loose CHECK (n > 0) NOT ENFORCED, CHECK (a NOT LIKE '%''`%x')) COMMENT=') AUTO_INCREMENT=5 ''';
INSERT INTO t (id,j,n,body) VALUES (1,'{"z":[1,2]}',-1,'abc'),(2,'{"z":[]}',2,'d'),(3,NULL,3,NULL),(4,'{}',4,'');
-- then
UPDATE t SET j='{"z":[9]}', a='Q' WHERE id=2; DELETE FROM t WHERE id=3;
