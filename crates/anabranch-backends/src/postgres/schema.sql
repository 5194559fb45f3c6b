-- `{s}` stands for the schema. It all runs as one transaction.
-- Names carry the format's version, so that an upgrade can shut an earlier release out.

SELECT pg_advisory_xact_lock(hashtext('anabranch schema'));

-- Neighbours from one batch share a row, whose key is the id that the first of them had.
CREATE TABLE IF NOT EXISTS {s}.packs_v2 (
    first bigint PRIMARY KEY,
    directory bytea NOT NULL,
    data bytea NOT NULL
) WITH (toast_tuple_target = 8160);

CREATE TABLE IF NOT EXISTS {s}.records_v2 (
    name bytea PRIMARY KEY,
    data bytea NOT NULL,
    changed timestamptz NOT NULL
) WITH (fillfactor = 50, toast_tuple_target = 8160);

-- The write that has last changed it, by which a node tells whether a failover has lost what it read.
ALTER TABLE {s}.records_v2
    ADD COLUMN IF NOT EXISTS written_by bigint, ADD COLUMN IF NOT EXISTS write_number bigint;

-- The last write of each writer, so that one whose reply was lost can be sent again.
CREATE TABLE IF NOT EXISTS {s}.writers (
    id bigint PRIMARY KEY,
    number bigint NOT NULL,
    outcome integer NOT NULL,
    changed timestamptz NOT NULL
) WITH (fillfactor = 50);

-- The bytes are compressed already, and no sample of them may outlive an erasure.
ALTER TABLE {s}.packs_v2 ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;
ALTER TABLE {s}.records_v2 ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;

-- Where a release of any format finds the version.
CREATE OR REPLACE VIEW {s}.records AS
SELECT name, data, changed FROM {s}.records_v2 WHERE name = '~format';

-- One run of one server, with one copy of the tables. It fails if that is not the expected one.
CREATE OR REPLACE FUNCTION {s}.incarnation(expected text) RETURNS text LANGUAGE plpgsql STABLE AS $body$
DECLARE
    present text := concat(
        extract(epoch FROM pg_postmaster_start_time()), ' ', pg_relation_filepath('{s}.records_v2')
    );
BEGIN
    IF present != expected THEN
        RAISE EXCEPTION 'the server or its tables have changed';
    END IF;
    RETURN present;
END
$body$;

-- Gives 0 if it is done, 1 if the swap is lost, and 2 if the fence is gone.
CREATE OR REPLACE FUNCTION {s}.write_v2(
    writer bigint, attempt bigint, durable boolean,
    firsts bigint[], directories bytea[], contents bytea[],
    swapped bytea, expected bytea, replacement bytea, fence bytea
) RETURNS integer LANGUAGE plpgsql AS $body$
DECLARE
    earlier {s}.writers;
    result integer := 0;
BEGIN
    IF NOT durable THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    -- An earlier attempt that is still running holds this row, and is waited for.
    SELECT * INTO earlier FROM {s}.writers WHERE id = writer FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO {s}.writers VALUES (writer, 0, 0, now()) ON CONFLICT DO NOTHING;
        SELECT * INTO earlier FROM {s}.writers WHERE id = writer FOR UPDATE;
    END IF;
    IF earlier.number >= attempt THEN
        RETURN earlier.outcome;
    END IF;

    IF cardinality(firsts) > 0 THEN
        INSERT INTO {s}.packs_v2 SELECT * FROM unnest(firsts, directories, contents);
    END IF;
    IF fence IS NOT NULL AND swapped IS NOT NULL THEN
        PERFORM FROM {s}.records_v2 WHERE name = fence FOR KEY SHARE;
        result := CASE WHEN FOUND THEN 0 ELSE 2 END;
    END IF;
    IF swapped IS NOT NULL AND result = 0 THEN
        IF expected IS NULL AND replacement IS NULL THEN
            PERFORM WHERE NOT EXISTS (SELECT FROM {s}.records_v2 WHERE name = swapped);
        ELSIF expected IS NULL THEN
            INSERT INTO {s}.records_v2 VALUES (swapped, replacement, clock_timestamp(), writer, attempt)
            ON CONFLICT DO NOTHING;
        ELSIF replacement IS NULL THEN
            DELETE FROM {s}.records_v2 WHERE name = swapped AND data = expected;
        ELSE
            UPDATE {s}.records_v2
            SET data = replacement, changed = clock_timestamp(), written_by = writer, write_number = attempt
            WHERE name = swapped AND data = expected;
        END IF;
        result := CASE WHEN FOUND THEN 0 ELSE 1 END;
    END IF;

    UPDATE {s}.writers SET number = attempt, outcome = result, changed = now() WHERE id = writer;
    RETURN result;
END
$body$;
