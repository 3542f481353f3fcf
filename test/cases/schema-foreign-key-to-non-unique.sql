-- A foreign key to a non-unique index, as MySQL 8.0 allows and an upgrade keeps, restores on 8.4.
-- once
SET SESSION restrict_fk_on_non_standard_key=OFF;
CREATE TABLE a_parent (id INT, rev INT, PRIMARY KEY (id,rev));
CREATE TABLE b_child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES a_parent (id));
INSERT INTO a_parent VALUES (1,1),(1,2),(2,1); INSERT INTO b_child VALUES (1,1),(2,2);
