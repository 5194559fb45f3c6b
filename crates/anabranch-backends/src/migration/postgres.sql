-- From format 1 to format 2, in one transaction. `{s}` stands for the schema.
--
-- The old release names two tables and a function. They get new names, which keeps their rows and
-- their grants.

-- Every node waits behind this, so it gives up and is tried again. Autovacuum yields after 1 s.
SET LOCAL lock_timeout = '2s';
-- In the order in which a write takes them, so that it ends first or fails.
LOCK TABLE {s}.writers, {s}.packs, {s}.records;

ALTER TABLE {s}.packs RENAME TO packs_v2;
ALTER TABLE {s}.records RENAME TO records_v2;
ALTER INDEX {s}.packs_pkey RENAME TO packs_v2_pkey;
ALTER INDEX {s}.records_pkey RENAME TO records_v2_pkey;
ALTER FUNCTION {s}.write RENAME TO write_v2;

{schema.sql}

-- Under the old names, the old release finds the format's version, and otherwise an error.
CREATE FUNCTION {s}.refuse_old_release() RETURNS bytea LANGUAGE plpgsql
AS $$ BEGIN RAISE EXCEPTION '{notice}'; END $$;

CREATE FUNCTION {s}.write(
    bigint, bigint, boolean, bigint[], bytea[], bytea[], bytea, bytea, bytea, bytea
) RETURNS integer LANGUAGE sql AS 'SELECT length({s}.refuse_old_release())';

-- A write that was already waiting for the tables cannot go through a view with a UNION.
CREATE OR REPLACE VIEW {s}.records AS
SELECT name, data, changed FROM {s}.records_v2 WHERE name = '~format'
UNION ALL
SELECT name, {s}.refuse_old_release(), changed FROM {s}.records_v2 WHERE name != '~format';

-- Without their leases, no collection waits for the old nodes to answer.
DELETE FROM {s}.records_v2 WHERE name >= 'lease/' AND name < 'lease0';
UPDATE {s}.records_v2 SET data = '\x0201', changed = clock_timestamp() WHERE name = '~format';
