-- A REPLACE of a parent row deletes its children, and the refresh sees that.
-- once
CREATE TABLE p (id INT PRIMARY KEY, v INT); CREATE TABLE k (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
INSERT INTO p VALUES (1,1),(2,2); INSERT INTO k VALUES (1,1),(2,2),(3,1);
-- then
REPLACE INTO p VALUES (1,9);
