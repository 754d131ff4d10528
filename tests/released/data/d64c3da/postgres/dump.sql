SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.runlens_archives (
    run bigint NOT NULL,
    after_sequence bigint NOT NULL,
    after_checksum bigint NOT NULL,
    part bytea NOT NULL
);
CREATE TABLE public.runlens_events (
    run bigint NOT NULL,
    sequence bigint NOT NULL,
    checksum bigint NOT NULL,
    id_digest bytea NOT NULL,
    event text NOT NULL
);
CREATE TABLE public.runlens_journal (
    number bigint NOT NULL,
    stamp integer NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    start text NOT NULL,
    stop text NOT NULL,
    replaced boolean NOT NULL,
    finished boolean NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE public.runlens_journal_head (
    number bigint NOT NULL
);
CREATE TABLE public.runlens_migrations (
    version integer NOT NULL
);
CREATE TABLE public.runlens_runs (
    run_id text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    last_sequence bigint DEFAULT 0 NOT NULL,
    checksum bigint DEFAULT 0 NOT NULL,
    status text DEFAULT 'running'::text NOT NULL,
    activity double precision DEFAULT 0 NOT NULL,
    summary text DEFAULT '{}'::text NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    archived boolean DEFAULT false NOT NULL
);
ALTER TABLE public.runlens_runs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.runlens_runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.runlens_search (
    id bigint NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    sequence bigint NOT NULL,
    microseconds bigint NOT NULL,
    words text NOT NULL,
    lexemes tsvector NOT NULL
);
ALTER TABLE public.runlens_search ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.runlens_search_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.runlens_search_runs (
    run_id text NOT NULL COLLATE pg_catalog."C",
    "position" text NOT NULL
);
CREATE TABLE public.runlens_state (
    space text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
INSERT INTO public.runlens_archives VALUES (4, 0, 0, '\x1f8b0800000000000003ad93cb6ac3301045f7fd8a30ebc4d8b253a8bfa3ab6e8c2a4f1251d97247522084fc7b67e2d217494469bd115cee3cee617c04dce3183bdb430b9accceeeb15f55b0044ae37795b580af094783d0564b8876c010f530b14795ea7e5555abb27e2c1fdab269cbaa50eb92bf272e9b47c4c3c485d2b7e0328a73479f48fa81deb287855e470ded11463d9ce5d4db0827d613e968fdd80d01da3139b7844993f4fd0c20f2e9ee783192ca4652b948ea5aa4e8bd2b481a854c2a7176efd108b5788d766edeca08764ddb34705110fbc63a713aecb74885097b38fd038a3a8ba2cea1a86fa2d868defb8f1c78764c9c0f90c8938c91b733be979a8f09b3caab061e21f377b898712d6c58386f5ece36c24807fd2c3437da05fc49b152c5fa02c5afe7738d6693a5d9e46836b7fe15e387c9e1edbbfad551bc0149c5ba12f3030000');
INSERT INTO public.runlens_events VALUES (1, 1, 3790290125, '\x0000000000000001920d823c17238610c479fe0c', '{"event_id":"finished-1","run_id":"finished","sequence":1,"timestamp":"2026-11-03T09:01:01.250000Z","event_type":"run.started","source":"agent","data":{"name":"report"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (1, 2, 1808043460, '\x0000000000000001c372976a437bd0eaeb53470b', '{"event_id":"finished-2","run_id":"finished","sequence":2,"timestamp":"2026-11-03T09:01:02.250000Z","event_type":"llm.requested","source":"agent","data":{"model":"m","prompt":"Sum up the walrus 反馈"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (2, 1, 4092588424, '\x0000000000000002a9bc3e870723e7c8c84fd35c', '{"event_id":"unfinished-1","run_id":"unfinished","sequence":1,"timestamp":"2026-11-03T09:03:01.250000Z","event_type":"run.started","source":"agent","data":{"name":"fetch"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (2, 2, 3107195733, '\x00000000000000021a6a4fb227ad7c40574c123d', '{"event_id":"unfinished-2","run_id":"unfinished","sequence":2,"timestamp":"2026-11-03T09:03:02.250000Z","event_type":"tool.requested","source":"agent","data":{"tool_name":"fetch","call_id":"c1","arguments":{"topic":"walrus"}},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (3, 1, 3838485782, '\x000000000000000365aac1d1ac25d1de4360a211', '{"event_id":"failed-1","run_id":"failed","sequence":1,"timestamp":"2026-11-03T09:02:01.250000Z","event_type":"run.started","source":"agent","data":{"name":"export"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (3, 2, 2863167013, '\x00000000000000034a8bb3357f98fd03063932a1', '{"event_id":"failed-2","run_id":"failed","sequence":2,"timestamp":"2026-11-03T09:02:02.250000Z","event_type":"tool.requested","source":"agent","data":{"tool_name":"export","call_id":"c1","arguments":{"api_key":"[REDACTED]"}},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (1, 3, 602987384, '\x0000000000000001f40af484c04975800e1c18fe', '{"event_id":"finished-3","run_id":"finished","sequence":3,"timestamp":"2026-11-03T09:01:03.250000Z","event_type":"llm.responded","source":"agent","data":{"model":"m","usage":{"input_tokens":12,"output_tokens":3}},"duration_ms":12.5,"parent_event_id":"finished-2"}');
INSERT INTO public.runlens_events VALUES (1, 4, 1211810259, '\x0000000000000001dd38eb05bfc45f983a690b07', '{"event_id":"finished-4","run_id":"finished","sequence":4,"timestamp":"2026-11-03T09:01:04.250000Z","event_type":"artifact.created","source":"agent","data":{"path":"artifacts/report.md"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (1, 5, 3533716937, '\x0000000000000001278134df2ea140414c01a82f', '{"event_id":"finished-5","run_id":"finished","sequence":5,"timestamp":"2026-11-03T09:01:05.250000Z","event_type":"run.completed","source":"agent","data":{},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_events VALUES (2, 3, 1457091824, '\x0000000000000002088b4557e86b274fca398836', '{"event_id":"unfinished-3","run_id":"unfinished","sequence":3,"timestamp":"2026-11-03T09:03:03.250000Z","event_type":"tool.failed","source":"agent","data":{"tool_name":"fetch","call_id":"c1","status":"error","error_code":"failed","error_message":"the host is busy","retryable":true},"duration_ms":12.5,"parent_event_id":"unfinished-2"}');
INSERT INTO public.runlens_events VALUES (3, 3, 3419249057, '\x0000000000000003ff3312cf8560f69cbea2c756', '{"event_id":"failed-3","run_id":"failed","sequence":3,"timestamp":"2026-11-03T09:02:03.250000Z","event_type":"tool.failed","source":"agent","data":{"tool_name":"export","call_id":"c1","status":"error","error_code":"failed","error_message":"the export timed out","retryable":false},"duration_ms":12.5,"parent_event_id":"failed-2"}');
INSERT INTO public.runlens_events VALUES (3, 4, 4110936421, '\x0000000000000003fdba6d8b9bbb8431be7da99d', '{"event_id":"failed-4","run_id":"failed","sequence":4,"timestamp":"2026-11-03T09:02:04.250000Z","event_type":"run.failed","source":"agent","data":{"error_message":"nothing was exported"},"duration_ms":null,"parent_event_id":null}');
INSERT INTO public.runlens_journal VALUES (1, 1443085359, '', '0-00000000', '0-00000000', false, false, 0);
INSERT INTO public.runlens_journal VALUES (2, 26859048, 'finished', '0-00000000', '2-6bc48dc4', false, false, 456);
INSERT INTO public.runlens_journal VALUES (3, 682739950, 'unfinished', '0-00000000', '2-b9340b55', false, false, 482);
INSERT INTO public.runlens_journal VALUES (4, 1597193247, 'failed', '0-00000000', '2-aaa87625', false, false, 474);
INSERT INTO public.runlens_journal VALUES (5, 831987953, 'archived', '0-00000000', '4-f5f8448c', false, true, 1007);
INSERT INTO public.runlens_journal VALUES (6, 955933957, 'finished', '2-6bc48dc4', '5-d2a03dc9', false, true, 690);
INSERT INTO public.runlens_journal VALUES (7, 437942981, 'unfinished', '2-b9340b55', '3-56d974f0', false, false, 335);
INSERT INTO public.runlens_journal VALUES (8, 574784706, 'failed', '2-aaa87625', '4-f507e965', false, true, 558);
INSERT INTO public.runlens_journal_head VALUES (8);
INSERT INTO public.runlens_migrations VALUES (1);
INSERT INTO public.runlens_runs OVERRIDING SYSTEM VALUE VALUES ('finished', 1, 5, 3533716937, 'completed', 1799076677.950386, '{"outcome":"completed","name":"report","plugin":null,"plugin_version":null,"started_at":"2026-11-03T09:01:01.250000Z","finished_at":"2026-11-03T09:01:05.250000Z","last_event_at":"2026-11-03T09:01:05.250000Z","last_event_type":"run.completed","last_event_subject":null,"event_count":5,"llm_calls":1,"tool_calls":0,"failures":0,"input_tokens":12,"output_tokens":3}', 1146, false);
INSERT INTO public.runlens_runs OVERRIDING SYSTEM VALUE VALUES ('unfinished', 2, 3, 1457091824, 'running', 1799076677.956854, '{"outcome":"running","name":"fetch","plugin":null,"plugin_version":null,"started_at":"2026-11-03T09:03:01.250000Z","finished_at":null,"last_event_at":"2026-11-03T09:03:03.250000Z","last_event_type":"tool.failed","last_event_subject":"fetch","event_count":3,"llm_calls":0,"tool_calls":1,"failures":1,"input_tokens":null,"output_tokens":null}', 817, false);
INSERT INTO public.runlens_runs OVERRIDING SYSTEM VALUE VALUES ('failed', 3, 4, 4110936421, 'failed', 1799076677.960132, '{"outcome":"failed","name":"export","plugin":null,"plugin_version":null,"started_at":"2026-11-03T09:02:01.250000Z","finished_at":"2026-11-03T09:02:04.250000Z","last_event_at":"2026-11-03T09:02:04.250000Z","last_event_type":"run.failed","last_event_subject":null,"event_count":4,"llm_calls":0,"tool_calls":1,"failures":1,"input_tokens":null,"output_tokens":null}', 1032, false);
INSERT INTO public.runlens_runs OVERRIDING SYSTEM VALUE VALUES ('archived', 4, 4, 4126688396, 'completed', 1799076677.919097, '{"outcome":"completed","name":"audit","plugin":null,"plugin_version":null,"started_at":"2026-11-03T09:04:01.250000Z","finished_at":"2026-11-03T09:04:04.250000Z","last_event_at":"2026-11-03T09:04:04.250000Z","last_event_type":"run.completed","last_event_subject":null,"event_count":4,"llm_calls":0,"tool_calls":1,"failures":1,"input_tokens":null,"output_tokens":null}', 329, true);
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (1, 'archived', 1, 1793696641250000, ' archived 1 run started agent name audit ', '''#72756e2e73746172746564'' ''1'' ''agent'' ''archived'' ''audit'' ''name'' ''run'' ''started''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (2, 'archived', 2, 1793696642250000, ' archived 2 tool requested agent tool name read call id c1 arguments file ledger csv ', '''#746f6f6c2e726571756573746564'' ''2'' ''agent'' ''archived'' ''arguments'' ''c1'' ''call'' ''csv'' ''file'' ''id'' ''ledger'' ''name'' ''read'' ''requested'' ''tool''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (3, 'archived', 3, 1793696643250000, ' archived 3 tool failed agent tool name read call id c1 status error error code failed error message the ledger is locked retryable false ', '''#746f6f6c2e6661696c6564'' ''3'' ''agent'' ''archived'' ''c1'' ''call'' ''code'' ''error'' ''failed'' ''false'' ''id'' ''is'' ''ledger'' ''locked'' ''message'' ''name'' ''read'' ''retryable'' ''status'' ''the'' ''tool''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (4, 'archived', 4, 1793696644250000, ' archived 4 run completed agent ', '''#72756e2e636f6d706c65746564'' ''4'' ''agent'' ''archived'' ''completed'' ''run''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (5, 'failed', 1, 1793696521250000, ' failed 1 run started agent name export ', '''#72756e2e73746172746564'' ''1'' ''agent'' ''export'' ''failed'' ''name'' ''run'' ''started''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (6, 'failed', 2, 1793696522250000, ' failed 2 tool requested agent tool name export call id c1 arguments api key redacted ', '''#746f6f6c2e726571756573746564'' ''2'' ''agent'' ''api'' ''arguments'' ''c1'' ''call'' ''export'' ''failed'' ''id'' ''key'' ''name'' ''redacted'' ''requested'' ''tool''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (7, 'failed', 3, 1793696523250000, ' failed 3 tool failed agent tool name export call id c1 status error error code failed error message the export timed out retryable false ', '''#746f6f6c2e6661696c6564'' ''3'' ''agent'' ''c1'' ''call'' ''code'' ''error'' ''export'' ''failed'' ''false'' ''id'' ''message'' ''name'' ''out'' ''retryable'' ''status'' ''the'' ''timed'' ''tool''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (8, 'failed', 4, 1793696524250000, ' failed 4 run failed agent error message nothing was exported ', '''#72756e2e6661696c6564'' ''4'' ''agent'' ''error'' ''exported'' ''failed'' ''message'' ''nothing'' ''run'' ''was''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (9, 'finished', 1, 1793696461250000, ' finished 1 run started agent name report ', '''#72756e2e73746172746564'' ''1'' ''agent'' ''finished'' ''name'' ''report'' ''run'' ''started''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (10, 'finished', 2, 1793696462250000, ' finished 2 llm requested agent model m prompt sum up the walrus 反 馈 ', '''#6c6c6d2e726571756573746564'' ''2'' ''agent'' ''finished'' ''llm'' ''m'' ''model'' ''prompt'' ''requested'' ''sum'' ''the'' ''up'' ''walrus'' ''反'' ''馈''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (11, 'finished', 3, 1793696463250000, ' finished 3 llm responded agent model m usage input tokens 12 output tokens 3 ', '''#6c6c6d2e726573706f6e646564'' ''12'' ''3'' ''agent'' ''finished'' ''input'' ''llm'' ''m'' ''model'' ''output'' ''responded'' ''tokens'' ''usage''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (12, 'finished', 4, 1793696464250000, ' finished 4 artifact created agent path artifacts report md ', '''#61727469666163742e63726561746564'' ''4'' ''agent'' ''artifact'' ''artifacts'' ''created'' ''finished'' ''md'' ''path'' ''report''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (13, 'finished', 5, 1793696465250000, ' finished 5 run completed agent ', '''#72756e2e636f6d706c65746564'' ''5'' ''agent'' ''completed'' ''finished'' ''run''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (14, 'unfinished', 1, 1793696581250000, ' unfinished 1 run started agent name fetch ', '''#72756e2e73746172746564'' ''1'' ''agent'' ''fetch'' ''name'' ''run'' ''started'' ''unfinished''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (15, 'unfinished', 2, 1793696582250000, ' unfinished 2 tool requested agent tool name fetch call id c1 arguments topic walrus ', '''#746f6f6c2e726571756573746564'' ''2'' ''agent'' ''arguments'' ''c1'' ''call'' ''fetch'' ''id'' ''name'' ''requested'' ''tool'' ''topic'' ''unfinished'' ''walrus''');
INSERT INTO public.runlens_search OVERRIDING SYSTEM VALUE VALUES (16, 'unfinished', 3, 1793696583250000, ' unfinished 3 tool failed agent tool name fetch call id c1 status error error code failed error message the host is busy retryable true ', '''#746f6f6c2e6661696c6564'' ''3'' ''agent'' ''busy'' ''c1'' ''call'' ''code'' ''error'' ''failed'' ''fetch'' ''host'' ''id'' ''is'' ''message'' ''name'' ''retryable'' ''status'' ''the'' ''tool'' ''true'' ''unfinished''');
INSERT INTO public.runlens_search_runs VALUES ('archived', '4-f5f8448c');
INSERT INTO public.runlens_search_runs VALUES ('failed', '4-f507e965');
INSERT INTO public.runlens_search_runs VALUES ('finished', '5-d2a03dc9');
INSERT INTO public.runlens_search_runs VALUES ('unfinished', '3-56d974f0');
INSERT INTO public.runlens_state VALUES ('alerts/rules', 'hard-failures', '');
INSERT INTO public.runlens_state VALUES ('alerts/rules', 'unrecovered', '');
INSERT INTO public.runlens_state VALUES ('consumers', 'alerts', '1799076677.8241143');
INSERT INTO public.runlens_state VALUES ('alerts/bodies', 'msg_dc70f6cff6f02f898d5726b055ec87ba', '{"type":"alert","rule":"hard-failures","run_id":"archived","summary":"Tool read failed: the ledger is locked","event":{"event_id":"archived-3","run_id":"archived","sequence":3,"timestamp":"2026-11-03T09:04:03.250000Z","event_type":"tool.failed","source":"agent","data":{"tool_name":"read","call_id":"c1","status":"error","error_code":"failed","error_message":"the ledger is locked","retryable":false},"duration_ms":12.5,"parent_event_id":"archived-2"},"context":[{"event_id":"archived-2","run_id":"archived","sequence":2,"timestamp":"2026-11-03T09:04:02.250000Z","event_type":"tool.requested","source":"agent","data":{"tool_name":"read","call_id":"c1","arguments":{"file":"ledger.csv"}},"duration_ms":null,"parent_event_id":null}],"suppressed":0,"url":"https://lens.example.com/#/runs/archived/events/3"}');
INSERT INTO public.runlens_state VALUES ('alerts/keys', 'msg_dc70f6cff6f02f898d5726b055ec87ba', '20270104153117922164-msg_dc70f6cff6f02f898d5726b055ec87ba');
INSERT INTO public.runlens_state VALUES ('consumers/alerts', 'archived', '4-f5f8448c 1793696644.25');
INSERT INTO public.runlens_state VALUES ('alerts/delivered', '20270104153117922164-msg_dc70f6cff6f02f898d5726b055ec87ba', '{"id":"msg_dc70f6cff6f02f898d5726b055ec87ba","rule":"hard-failures","run_id":"archived","event_id":"archived-3","sequence":3,"summary":"Tool read failed: the ledger is locked","url":"https://lens.example.com/#/runs/archived/events/3","suppressed":0,"destination":"http://127.0.0.1:41735/…","status":"delivered","attempts":1,"created_at":"2027-01-04T15:31:17.922164Z","next_attempt_at":null,"gives_up_at":"2126-12-11T15:31:17.922164Z","last_error":null}');
INSERT INTO public.runlens_state VALUES ('alerts/bodies', 'msg_0b6c9f4c03c896c0cb38519d8b5ed30a', '{"type":"alert","rule":"hard-failures","run_id":"failed","summary":"Tool export failed: the export timed out","event":{"event_id":"failed-3","run_id":"failed","sequence":3,"timestamp":"2026-11-03T09:02:03.250000Z","event_type":"tool.failed","source":"agent","data":{"tool_name":"export","call_id":"c1","status":"error","error_code":"failed","error_message":"the export timed out","retryable":false},"duration_ms":12.5,"parent_event_id":"failed-2"},"context":[{"event_id":"failed-2","run_id":"failed","sequence":2,"timestamp":"2026-11-03T09:02:02.250000Z","event_type":"tool.requested","source":"agent","data":{"tool_name":"export","call_id":"c1","arguments":{"api_key":"[REDACTED]"}},"duration_ms":null,"parent_event_id":null}],"suppressed":0,"url":"https://lens.example.com/#/runs/failed/events/3"}');
INSERT INTO public.runlens_state VALUES ('alerts/keys', 'msg_0b6c9f4c03c896c0cb38519d8b5ed30a', '20270104153117965884-msg_0b6c9f4c03c896c0cb38519d8b5ed30a');
INSERT INTO public.runlens_state VALUES ('alerts/memories', 'unfinished', '{"rules":{"unrecovered":{"window":[],"held":[{"event":{"event_id":"unfinished-3","run_id":"unfinished","sequence":3,"timestamp":"2026-11-03T09:03:03.250000Z","event_type":"tool.failed","source":"agent","data":{"tool_name":"fetch","call_id":"c1","status":"error","error_code":"failed","error_message":"the host is busy","retryable":true},"duration_ms":12.5,"parent_event_id":"unfinished-2"},"due":1799076697.9589636,"beside":[]}],"last_held":"unfinished-3","recovering":null,"stalls_at":null,"cooldown_ends":null,"folded":null}},"last_event":null,"finished":false,"tokens":null,"repeated_call":null,"repeats":0,"open_calls":[]}');
INSERT INTO public.runlens_state VALUES ('consumers/alerts', 'failed', '4-f507e965 1793696524.25');
INSERT INTO public.runlens_state VALUES ('consumers/alerts', 'finished', '5-d2a03dc9 1793696465.25');
INSERT INTO public.runlens_state VALUES ('consumers/alerts', 'unfinished', '3-56d974f0 1793696583.25');
INSERT INTO public.runlens_state VALUES ('alerts/pending', '20270104153117965884-msg_0b6c9f4c03c896c0cb38519d8b5ed30a', '{"id":"msg_0b6c9f4c03c896c0cb38519d8b5ed30a","rule":"hard-failures","run_id":"failed","event_id":"failed-3","sequence":3,"summary":"Tool export failed: the export timed out","url":"https://lens.example.com/#/runs/failed/events/3","suppressed":0,"destination":"http://127.0.0.1:41735/…","status":"pending","attempts":1,"created_at":"2027-01-04T15:31:17.965884Z","next_attempt_at":"2027-01-04T15:31:19.110994Z","gives_up_at":"2126-12-11T15:31:17.965884Z","last_error":"HTTP 503"}');
INSERT INTO public.runlens_state VALUES ('intake', 'digest-key', '70c6fad2f8dff542867f9635890bfa20e9d5da551a9b3677223deee7287e3b85');
INSERT INTO public.runlens_state VALUES ('otlp-intake/due', '001799076708.380/0af7651916cd43dd8448eb211c80319c', '0af7651916cd43dd8448eb211c80319c');
INSERT INTO public.runlens_state VALUES ('otlp-intake/traces', '0af7651916cd43dd8448eb211c80319c', '{"format":1,"nodes":{"00f067aa0ba902b7":{"step":{"kind":"tool","name":"lookup","id":"00f067aa0ba902b7","started":1793696820.0,"ended":1793696821.0,"call_id":"c7","is_workflow":false,"offers":[],"output_tools":[],"unanswered":[],"denials":[]},"parent":"b7ad6b7169203331","parent_is_remote":false,"is_shown":false}},"held_since":1799076678.3798099,"due":1799076708.3798099,"turns":0,"is_running":false}');
SELECT pg_catalog.setval('public.runlens_runs_number_seq', 7, true);
SELECT pg_catalog.setval('public.runlens_search_id_seq', 16, true);
ALTER TABLE ONLY public.runlens_archives
    ADD CONSTRAINT runlens_archives_pkey PRIMARY KEY (run, after_sequence);
ALTER TABLE ONLY public.runlens_events
    ADD CONSTRAINT runlens_events_id_digest_key UNIQUE (id_digest);
ALTER TABLE ONLY public.runlens_events
    ADD CONSTRAINT runlens_events_pkey PRIMARY KEY (run, sequence);
ALTER TABLE ONLY public.runlens_journal
    ADD CONSTRAINT runlens_journal_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.runlens_migrations
    ADD CONSTRAINT runlens_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.runlens_runs
    ADD CONSTRAINT runlens_runs_number_key UNIQUE (number);
ALTER TABLE ONLY public.runlens_runs
    ADD CONSTRAINT runlens_runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY public.runlens_search
    ADD CONSTRAINT runlens_search_pkey PRIMARY KEY (microseconds, id);
ALTER TABLE ONLY public.runlens_search_runs
    ADD CONSTRAINT runlens_search_runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY public.runlens_state
    ADD CONSTRAINT runlens_state_pkey PRIMARY KEY (space, key);
CREATE INDEX runlens_runs_activity_run_id_idx ON public.runlens_runs USING btree (activity, run_id);
CREATE INDEX runlens_runs_status_activity_run_id_idx ON public.runlens_runs USING btree (status, activity, run_id);
CREATE INDEX runlens_search_lexemes_idx ON public.runlens_search USING gin (lexemes);
CREATE INDEX runlens_search_run_id_microseconds_idx ON public.runlens_search USING btree (run_id, microseconds);
