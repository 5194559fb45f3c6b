import json

WORK = """
    from tests.saver.test_resuming import NEW, AnabranchSaver, asking, config, graph_of
    db = anabranch.open(path)
    saver = AnabranchSaver(db)
    graph = graph_of(saver, asking("secret?"))
    graph.invoke(NEW, config("t"))
    db.main.thread("t").answer("secret")
    saver.resume_all(graph)
    with db.main.attempt() as fork:
        fork.defer("email", "secret")
    db.deliver("email", lambda key, payload: int(payload))
    db.once("secret", str)
    ws = anabranch.Workspace(db)
    with ws.step("steps") as step:
        step.execute("create table t (secret)")
    ws.publish("steps")
"""

TRACED = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
"""


def test_spans_name_the_work_and_hold_no_data(spawn):
    output = spawn(TRACED + WORK).stdout.read()
    spans = {span["name"]: span for span in map(json.loads, output.splitlines())}
    kinds = ["load", "checkpoint", "answer", "resume", "merge", "deliver", "effect", "publish"]
    assert {*spans} == {f"anabranch.{kind}" for kind in kinds}
    assert spans["anabranch.resume"]["attributes"]["anabranch.thread_id"] == "t"
    assert spans["anabranch.deliver"]["attributes"]["error.type"] == "ValueError"
    assert "secret" not in output


def test_nothing_is_imported_without_a_provider(spawn):
    code = """
        anabranch.open(path).main.fork().merge()
        print([name for name in sys.modules if name.startswith("opentelemetry")])
    """
    assert spawn(code).stdout.read() == "[]\n"
