CREATE TABLE t (id int, x double, c varchar, idle int, y double) AS
    VALUES (1, 1, 'a', 0, 0), (2, 1, 'b', 0, 4), (3, 2, 'a', 0, 8), (4, 2, 'b', 0, 12);
CREATE MODEL m OPTIONS (label 'y', drop 'id', rounds 1, eta 1, lambda 0) AS SELECT * FROM t
----
round | split | metric | value
1 | train | rmse | 0.0

SELECT id, predict('m', f.*), predict_margin('m', *) AS margin, predict_leaf('m', f.*) AS leaves FROM t f ORDER BY id
----
id | predict(m, f.*) | margin | leaves
1 | 0.0 | 0.0 | [4]
2 | 4.0 | 4.0 | [3]
3 | 8.0 | 8.0 | [6]
4 | 12.0 | 12.0 | [5]

-- The mean is 6; `x` moves it by 4, and `c` by 2.
SELECT id, predict_contribs('m', t.*) AS parts, predict_contribs('m', t.*)['x'] AS of_x FROM t ORDER BY id
----
id | parts | of_x
1 | {x: -4.0, c: -2.0, idle: 0.0, bias: 6.0} | -4.0
2 | {x: -4.0, c: 2.0, idle: 0.0, bias: 6.0} | -4.0
3 | {x: 4.0, c: -2.0, idle: 0.0, bias: 6.0} | 4.0
4 | {x: 4.0, c: 2.0, idle: 0.0, bias: 6.0} | 4.0

SELECT id, predict_reasons('m', 1, t.*) AS why, predict_reasons('m', t.*)['reason_2_value'] AS second FROM t WHERE id > 2 ORDER BY id
----
id | why | second
3 | {prediction: 8.0, reason_1_feature: x, reason_1_value: 2.0, reason_1_contribution: 4.0} | a
4 | {prediction: 12.0, reason_1_feature: x, reason_1_value: 2.0, reason_1_contribution: 4.0} | b

-- With no trees, the prediction is the mean rate, 24 in 6, times the exposure.
CREATE MODEL rate OPTIONS (label 'y', exposure 'x', features 'c', ordered 'c=b,a', rounds 0) AS SELECT * FROM t;
SELECT id, round(predict('rate', t.*), 3) AS claims FROM t WHERE id IN (1, 3) ORDER BY id
----
id | claims
1 | 4.0
3 | 8.0

-- The latest row is held out, and lies 8 above the mean of the others.
CREATE MODEL early OPTIONS (label 'y', time 'id', holdout 0.25, features 'idle', rounds 1) AS SELECT * FROM t;
SELECT value FROM model_metrics('early') WHERE split = 'holdout'
----
value
8.0

SELECT predict('m', named_struct('idle', 0, 'c', 'b', 'x', 2)) AS a, predict('m', {x: 1, c: 'b', idle: NULL}) AS b,
    predict('m', struct(1 AS x, 'a' AS c, 0 AS idle)) AS c
----
a | b | c
12.0 | 4.0 | 0.0

-- An unseen name is missing.
SELECT predict('m', {x: 2, c: 'new', idle: 0}) = predict('m', {x: 2, c: NULL, idle: 0}) AS same
----
same
true

SELECT predict('m', c, idle, x) AS columns, predict('m', struct(x, c, idle)) AS plain, predict('m', t.*, {x: 3 - x}) AS changed FROM t ORDER BY id
----
columns | plain | changed
0.0 | 0.0 | 8.0
4.0 | 4.0 | 12.0
8.0 | 8.0 | 0.0
12.0 | 12.0 | 4.0

SELECT predict('m', s) AS p FROM (SELECT id, {c: c, x: x, idle: idle} AS s FROM t) ORDER BY id
----
p
0.0
4.0
8.0
12.0

SELECT c, avg(predict('m', t.*)) AS mean FROM t WHERE predict('m', t.*) > 1 GROUP BY c ORDER BY max(predict('m', t.*))
----
c | mean
a | 8.0
b | 8.0

SELECT predict('m', t.*) AS p FROM t WHERE false
----
p

-- Only the columns that the trees test are read.
SET datafusion.explain.logical_plan_only = true;
EXPLAIN SELECT predict('m', t.*) AS p FROM t
----
plan_type | plan
logical_plan | Projection: predict(Utf8("m"), t.c, t.x) AS p
  TableScan: t projection=[x, c]

CREATE TABLE u AS SELECT id, c, x * 0 + 2 AS x FROM t;
SELECT predict('m', t.*, u.*) FROM t JOIN u ON t.id = u.id
----
error: `predict` with the model `m`: the feature `x` could be `t.x` or `u.x`; after any wildcards, write out only the one that is meant

SELECT predict('m', t.*, u.*, u.x, t.c) AS p FROM t JOIN u ON t.id = u.id ORDER BY t.id
----
p
8.0
12.0
8.0
12.0

CREATE MODEL kind OPTIONS (label 'k', rounds 9, min_child_weight 0) AS SELECT x, c, CASE WHEN y < 8 THEN c ELSE 'it''s' END AS k FROM t;
SELECT predict_class('kind', t.*) AS k, predict('kind', t.*)['it''s'] > 0.5 AS sure,
    abs(predict_contribs('kind', t.*)['a']['x']) > 0 AS by_x FROM t ORDER BY id
----
k | sure | by_x
a | false | true
b | false | true
it's | true | true
it's | true | true

CREATE MODEL nested OPTIONS (label 'y', rounds 1, eta 1, lambda 0) AS
    SELECT {x: x} AS geo, arrow_cast([id % 2, 0], 'FixedSizeList(2, Int64)') AS e, y FROM t;
SELECT predict('nested', *) AS p FROM (SELECT id, {x: x} AS geo, arrow_cast([id % 2, 0], 'FixedSizeList(2, Int64)') AS e FROM t) ORDER BY id
----
p
0.0
4.0
8.0
12.0

SELECT predict('m', {x: 1, c: 'a'})
----
error: `predict` with the model `m`: the model needs the column `idle`, which is not among the arguments; choose from `x`, `c`

SELECT predict('m', {xx: 1, c: 'a', idle: 0})
----
error: `predict` with the model `m`: the model needs the column `x`, which is not among the arguments; choose from `xx`, `c`, `idle`

SELECT predict('m', {x: now(), c: 'a', idle: 0})
----
error: `predict` with the model `m`: the feature `x` is of type Timestamp(ns), but the model takes numbers or text there; cast it

SELECT predict('m', t.*, {x: c}) FROM t
----
error: the record batches, row 1: column `x` holds numbers, but here has `a`; correct or empty the cell, or name it in `missing`

SELECT predict('m', x + 1, c, idle) FROM t
----
error: the argument `t.x + Int64(1)` has no name to match a feature by; write it as {'name': value}

SELECT predict('m') FROM t
----
error: `predict` has no columns to score; give them after the name, as in `t.*`

SELECT predict(c, t.*) FROM t
----
error: the first argument of `predict` must be a model's name, in single quotes

SELECT predict('kinds', t.*) FROM t
----
error: there is no model `kinds`; did you mean `kind`?

SELECT predict_class('m', t.*) FROM t
----
error: `predict_class` with the model `m`: this `reg:squarederror` model has no classes to choose one from; predict a value or a margin

SELECT predict('m', t.*, {X: 2}) FROM t
----
error: `predict` with the model `m`: `X` is not a feature; did you mean `x`?

SELECT c, avg(predict('m', t.*)) FROM t GROUP BY c ORDER BY avg(predict('m', t.*)) DESC
----
c | avg(predict(m, t.*))
b | 8.0
a | 4.0

SELECT predict('nested', *, {"geo.x": 2}) AS a, predict('nested', *, {e: arrow_cast([0, 0], 'FixedSizeList(2, Int64)'), e_1: 5}) AS b
    FROM (SELECT {x: 1} AS geo, arrow_cast([1, 0], 'FixedSizeList(2, Int64)') AS e)
----
a | b
8.0 | 4.0
