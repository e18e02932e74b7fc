BEGIN TRANSACTION;
CREATE TABLE reach_records (
        agent TEXT NOT NULL,
        capability TEXT NOT NULL,
        key TEXT NOT NULL,
        revision INTEGER NOT NULL,
        holder TEXT NOT NULL,
        held_until DOUBLE PRECISION NOT NULL,
        keep_until DOUBLE PRECISION NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (agent, capability, key));
INSERT INTO "reach_records" VALUES('payments','payment.refund','5d41402abc4b2a76b9719d911017c592',1,'7c1f0b52a9d34e6f8a0b1c2d3e4f5061',1.79823359844101691249e+09,1.79892476844101691243e+09,'{"format":1,"task_id":"rt-0123456789abcdef0123456789abcdef","created_at":"2026-12-25T21:19:58.201000+00:00","turn":2,"payload_digest":"c7643b1a1cbee17fe7e9112d7b288a3f","replies":[{"state":"awaiting_approval","summary":"Refund 899.90 for order 1042?","resume":{"decision":"approved","by":"user:lead","comment":"好","input":null}}],"answer":{"state":"succeeded","result":{"paid":899.90,"n":1208925819614629174706176}}}');
CREATE INDEX reach_records_expiry ON reach_records (keep_until);
COMMIT;
