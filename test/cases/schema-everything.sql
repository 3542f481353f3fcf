-- Indexes, a cycle of foreign keys, checks, defaults and the AUTO_INCREMENT counter all come back.
SET SESSION foreign_key_checks=0;
CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, b_id INT, body TEXT, place POINT NOT NULL,
  odd VARCHAR(60) DEFAULT 'CONSTRAINT `x` REFERENCES `b` (''' COMMENT 'REFERENCES `b`\nNOT NULL',
  FULLTEXT (body), SPATIAL (place), UNIQUE (odd(9), b_id), CHECK (body IS NOT NULL), CONSTRAINT `own name` CHECK (odd IS NOT NULL),
  FOREIGN KEY (b_id) REFERENCES b (id) ON DELETE SET NULL) AUTO_INCREMENT=900 COMMENT='it''s a';
CREATE TABLE b (id INT PRIMARY KEY, a_id INT, up INT, CONSTRAINT `to``a` FOREIGN KEY (a_id) REFERENCES a (id),
  FOREIGN KEY (up) REFERENCES b (id));
INSERT INTO a (id,b_id,body,place) VALUES (1,2,'words',POINT(1,2));
INSERT INTO b VALUES (1,1,2),(2,1,1);
