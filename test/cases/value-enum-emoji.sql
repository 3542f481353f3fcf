-- ENUM labels outside the Basic Multilingual Plane restore, and each row keeps its label.
-- once
CREATE TABLE t (id INT PRIMARY KEY, mood ENUM('👍','👎','ok') NOT NULL);
INSERT INTO t VALUES (1,'👍'),(2,'👎'),(3,'ok'),(4,'👍');
