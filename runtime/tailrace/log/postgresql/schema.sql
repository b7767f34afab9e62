CREATE TABLE tailrace.format (version integer NOT NULL);

CREATE TABLE tailrace.runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id text NOT NULL UNIQUE,
    pipeline_id text NOT NULL,
    started_at timestamptz NOT NULL,
    finished_at timestamptz,
    status text,
    last_seq integer NOT NULL DEFAULT 0,
    owner bigint,  -- The advisory lock that its process holds while it lives.
    ticket bigint,  -- Names one claim. Every write must show it.
    claimed_at timestamptz NOT NULL DEFAULT now(),
    cancel_requested boolean NOT NULL DEFAULT false,
    remains text
) WITH (fillfactor = 70);  -- Each append updates the row, which is cheap if its page has room.

CREATE INDEX ON tailrace.runs (id) WHERE status IS NULL;
CREATE INDEX ON tailrace.runs (ticket) WHERE cancel_requested;

CREATE TABLE tailrace.events (
    run bigint NOT NULL,
    seq integer NOT NULL,
    body bytea NOT NULL,
    crc32 bigint NOT NULL,
    PRIMARY KEY (run, seq)
);

CREATE TABLE tailrace.positions (
    pipeline_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text NOT NULL,
    change bigint NOT NULL,  -- Lets a writer whose connection dropped recognise its own move.
    PRIMARY KEY (pipeline_id, name)
);

-- A restart drops every lock, so owners from before it are given time to connect again.
CREATE FUNCTION tailrace.is_alive(owner bigint, claimed_at timestamptz) RETURNS boolean
LANGUAGE sql VOLATILE STRICT AS $$
    SELECT claimed_at < pg_postmaster_start_time()
        AND now() < pg_postmaster_start_time() + interval '10 seconds'
        OR EXISTS (
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = owner
        )
$$;

CREATE FUNCTION tailrace.move(moves json, this_change bigint) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
DECLARE
    wanted record;
BEGIN
    -- In one order for everyone, so that two writers cannot deadlock.
    FOR wanted IN
        SELECT * FROM json_to_recordset(moves)
        AS move (pipeline_id text, name text, expected text, value text) ORDER BY 1, 2
    LOOP
        IF wanted.expected IS NULL THEN
            INSERT INTO tailrace.positions AS held
            VALUES (wanted.pipeline_id, wanted.name, wanted.value, this_change)
            ON CONFLICT (pipeline_id, name) DO UPDATE SET change = this_change
            WHERE held.change = this_change;
        ELSE
            UPDATE tailrace.positions SET value = wanted.value, change = this_change
            WHERE pipeline_id = wanted.pipeline_id AND name = wanted.name
                AND (value = wanted.expected OR change = this_change);
        END IF;
        IF NOT FOUND THEN
            RAISE USING ERRCODE = 'TR001', DETAIL = wanted.pipeline_id, HINT = wanted.name;
        END IF;
    END LOOP;
    RETURN true;
END
$$;

-- False if it changed nothing: the id is taken, the claim is void, or this was appended already.
CREATE FUNCTION tailrace.append(
    this_run text, this_ticket bigint, after integer, bodies bytea[], checksums bigint[],
    opening json, ending json, moves json, this_change bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    row_id bigint;
BEGIN
    IF opening IS NOT NULL THEN
        INSERT INTO tailrace.runs (run_id, ticket, last_seq, pipeline_id, started_at, owner)
        VALUES (
            this_run, this_ticket, cardinality(bodies),
            opening ->> 0, (opening ->> 1)::timestamptz, (opening ->> 2)::bigint
        ) ON CONFLICT (run_id) DO NOTHING RETURNING id INTO row_id;
    ELSE
        UPDATE tailrace.runs
        SET last_seq = after + cardinality(bodies), status = NULL, finished_at = NULL
        WHERE run_id = this_run AND ticket = this_ticket AND last_seq = after
        RETURNING id INTO row_id;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO tailrace.events
    SELECT row_id, after + n, body, crc32
    FROM unnest(bodies, checksums) WITH ORDINALITY AS event (body, crc32, n);
    IF ending IS NOT NULL THEN
        UPDATE tailrace.runs SET status = ending ->> 0, finished_at = (ending ->> 1)::timestamptz,
            owner = NULL, ticket = NULL, cancel_requested = false
        WHERE id = row_id;
    END IF;
    IF moves IS NOT NULL THEN
        PERFORM tailrace.move(moves, this_change);
    END IF;
    RETURN true;
END
$$;
