from langgraph.checkpoint.conformance import checkpointer_test, validate


async def test_all_of_langgraphs_conformance_suite_passes(log):
    @checkpointer_test(name="threadlog")
    async def saver():
        yield log.checkpointer

    results = (await validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
