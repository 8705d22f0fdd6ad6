-- The tables of one period. Those about subjects are filled as views come to need them.

CREATE TEMP TABLE total (
    id INTEGER, value DOUBLE, coverage DOUBLE, measured DOUBLE, before DOUBLE, before_coverage DOUBLE,
    is_due BOOLEAN, was_due BOOLEAN,
    baseline VARCHAR, fits BOOLEAN, baseline_days INTEGER, actual DOUBLE, expected DOUBLE,
    cost DOUBLE, is_unpriced BOOLEAN, cost_coverage DOUBLE, carbon DOUBLE, coal DOUBLE, carbon_coverage DOUBLE,
    carbon_without VARCHAR, unit_charges DOUBLE, unpriced_days INTEGER,
    last_year DOUBLE, last_year_coverage DOUBLE, last_year_cost DOUBLE, last_year_unit_charges DOUBLE, last_year_carbon DOUBLE
);

-- The period's days, and those that it is compared with.
CREATE TEMP TABLE compared_day AS
SELECT span, CAST(unnest(range(first, first + days, INTERVAL 1 DAY)) AS DATE) AS day
FROM (
    VALUES ('now', first_day(), day_count()), ('before', before_day(), CAST(first_day() - before_day() AS INTEGER)), ('last year', last_year_day(), last_year_days())
) AS spans (span, first, days);

CREATE TEMP TABLE day_total (id INTEGER, day DATE, value DOUBLE, coverage DOUBLE, measured DOUBLE);

CREATE TEMP TABLE concern (
    id INTEGER, kind VARCHAR, first_day DATE, last_day DATE, at_stake DOUBLE, hours DOUBLE, count INTEGER,
    since TIMESTAMPTZ, until TIMESTAMPTZ, cause VARCHAR, code VARCHAR, facts VARCHAR[],
    "check" VARCHAR, example VARCHAR
);

-- A tenant's lines are those of its statements, so a closed period shows what was issued.
CREATE TEMP TABLE charge (
    id INTEGER, period VARCHAR, for_period VARCHAR, tariff VARCHAR, charge VARCHAR, kind VARCHAR, quantity DOUBLE, unit VARCHAR,
    price DOUBLE, amount DECIMAL(18, 2), coverage DOUBLE, measured DOUBLE, is_tax BOOLEAN, closed BOOLEAN
);

CREATE TEMP TABLE baseline_day (id INTEGER, name VARCHAR, fits BOOLEAN, day DATE, actual DOUBLE, expected DOUBLE);

-- Whether a point or formula should have figures in these days, though it has none.
CREATE TEMP MACRO is_on_duty(first_time, time_end, since, until) AS
    coalesce(time_end > local_midnight(since), true) AND coalesce(first_time < local_midnight(until + 1), true);
