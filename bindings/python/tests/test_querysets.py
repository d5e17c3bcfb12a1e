"""Functions that return a Django QuerySet, on SQLite."""

import asyncio
import copy
import operator
import pickle
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, models, transaction
from django.template import Context
from django.template import Engine as Templates
from django.test.utils import CaptureQueriesContext
from support import counts, run_python

from resilience import Rejected

BUILT = {"cancelled": 1}


class Books(models.QuerySet):
    def long(self):
        return self.filter(pages__gt=1)


@pytest.fixture(scope="module")
def book_model(django_settings):
    # Pickle finds a model by its name.
    global Book

    class Book(models.Model):
        pages = models.IntegerField()
        sequels = models.ManyToManyField("self", symmetrical=False)
        objects = Books.as_manager()

        class Meta:
            app_label, db_table = "support", "library_book"

    with connection.schema_editor() as editor:
        editor.create_model(Book)
    return Book


@pytest.fixture
def books(book_model):
    book_model.objects.bulk_create(book_model(pk=n, pages=n) for n in (1, 2, 3))
    yield book_model.objects
    book_model.objects.all().delete()


@contextmanager
def outage():
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE library_book RENAME TO gone")
        try:
            yield
        finally:
            cursor.execute("ALTER TABLE gone RENAME TO library_book")


def pages(rows):
    return [book.pages for book in rows]


def async_pages(rows):
    async def main():
        return [book.pages async for book in rows]

    return asyncio.run(main())


QUERIES = {
    "iteration": (pages, [1, 2, 3]),
    "derived": (lambda rows: pages(rows.long().order_by("-pages")[:1]), [3]),
    "values": (lambda rows: list(rows.values_list("pages", flat=True)), [1, 2, 3]),
    "union": (lambda rows: pages(rows[:1] | rows.filter(pk=3)), [1, 3]),
    "deepcopy": (lambda rows: pages(copy.deepcopy(rows)), [1, 2, 3]),
    "raw": (lambda rows: pages(rows.raw("SELECT * FROM library_book").using("default")), [1, 2, 3]),
    "count": (lambda rows: rows.count(), 3),
    "exists": (lambda rows: rows.exists(), True),
    "get": (lambda rows: rows.get(pk=2).pages, 2),
    "aggregate": (lambda rows: rows.aggregate(all=models.Sum("pages")), {"all": 6}),
    "iterator": (lambda rows: pages(rows.iterator()), [1, 2, 3]),
    "update": (lambda rows: rows.update(pages=0), 3),
    "get_or_create": (lambda rows: rows.get_or_create(pages=4)[1], True),
    "delete": (lambda rows: rows.delete()[0], 3),
    "pickle": (lambda rows: len(pickle.dumps(rows)) > 0, True),
    "async_iteration": (async_pages, [1, 2, 3]),
    "aiterator": (lambda rows: async_pages(rows.aiterator()), [1, 2, 3]),
    "acount": (lambda rows: asyncio.run(rows.acount()), 3),
}


@pytest.mark.parametrize(("query", "expected"), QUERIES.values(), ids=QUERIES)
def test_a_query_is_one_call_and_a_dead_database_opens_the_breaker(
    query, expected, books, guard_with, clock
):
    guard = guard_with(breaker={"consecutive_errors": 2, "open_for": "1min"}, bulkhead={"max": 1})
    find = guard(books.all)
    early = find()
    with outage():
        for _ in range(2):
            with pytest.raises(OperationalError):
                query(find())
        for refused in (find, lambda: query(early)):
            with pytest.raises(Rejected, match="breaker"):
                refused()
    clock.advance(61)
    assert query(find()) == expected
    assert counts(guard) == {"cancelled": 4, "failed": 2, "refused": 2, "succeeded": 1}


WITHOUT_SQL = {
    name: QUERIES[name][0]
    for name in ("iteration", "count", "exists", "aggregate", "iterator", "aiterator", "update")
} | {"bulk_create": lambda rows: rows.bulk_create([])}


@pytest.mark.parametrize("query", WITHOUT_SQL.values(), ids=WITHOUT_SQL)
def test_a_query_that_runs_no_sql_closes_no_breaker(query, books, guard_with, clock):
    guard = guard_with(breaker={"consecutive_errors": 1, "open_for": "1min"})
    find = guard(books.all)
    with outage():
        with pytest.raises(OperationalError):
            pages(find())
        clock.advance(61)
        query(find().filter(pk__in=[]))
    assert counts(guard) == {"cancelled": 3, "failed": 1} and guard.stats().breaker != "closed"
    assert not connection.execute_wrappers


@pytest.mark.parametrize("name", ["iteration", "iterator", "aiterator"])
def test_a_query_that_finds_no_rows_succeeds(name, books, guard_with):
    guard = guard_with()
    assert WITHOUT_SQL[name](guard(books.filter)(pk=9)) == []
    assert counts(guard) == BUILT | {"succeeded": 1}


def test_a_slow_reader_of_an_iterator_causes_no_timeout(books, guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    rows = guard(books.all)()

    async def main():
        return [clock.advance(2) async for _ in rows.aiterator()]

    assert len([clock.advance(2) for _ in rows.iterator()]) == len(asyncio.run(main())) == 3
    assert counts(guard) == BUILT | {"succeeded": 2}


def test_the_warning_about_a_timeout_offers_no_pool(books, guard_with, caplog):
    guard_with(timeout={"after": "1s"})(books.all)()
    assert "cannot interrupt" in caplog.text and "pooled" not in caplog.text


def test_a_raw_querys_iterator_succeeds(books, guard_with):
    guard = guard_with()
    assert pages(guard(books.raw)("SELECT * FROM library_book").iterator()) == [1, 2, 3]
    assert counts(guard) == BUILT | {"succeeded": 1}


def test_only_the_rows_that_are_asked_for_are_fetched_and_only_once(books, guard_with):
    guard = guard_with()
    with CaptureQueriesContext(connection) as made:
        rows = guard(books.all)()[:2]
        assert isinstance(rows, Books) and not rows.none() and counts(guard) == BUILT
        assert (pages(rows), rows.count(), rows.exists(), rows[1].pages) == ([1, 2], 2, True, 2)
    assert ["LIMIT 2" in query["sql"] for query in made] == [True]
    assert counts(guard) == BUILT | {"succeeded": 1}


def test_a_call_and_its_first_query_pay_a_limit_once(books, guard_with):
    find = guard_with(limit={"rate": "1/min", "per": "key"}).protect(key=str)(lambda _: books.all())
    rows = find("ann")
    assert rows.count() == 3
    for refused in (rows.count, lambda: find("ann")):
        with pytest.raises(Rejected, match="limit"):
            refused()
    assert len(find("bob")) == 3


def test_an_evaluated_queryset_is_a_value_and_the_next_may_not_be(books, guard_with):
    guard, rows = guard_with(), books.all()
    same = guard(lambda rows: rows)
    assert len(rows) == 3 and same(rows) is rows
    unevaluated = books.all()
    same(unevaluated)
    assert len(unevaluated) == 3 and counts(guard) == BUILT | {"succeeded": 1}


def test_a_missing_row_is_no_failure(books, guard_with):
    guard = guard_with()
    with pytest.raises(books.model.DoesNotExist):
        guard(books.all)().get(pk=9)
    assert counts(guard) == BUILT | {"succeeded": 1}


def test_the_fallback_stands_in_only_for_the_rows_that_were_returned(books, guard_with):
    protect = guard_with().protect(fallback=lambda _, n: [n], fallback_takes_arguments=True)
    find = protect(lambda n: books.all())
    with outage():
        assert list(find(7)) == [7]
        with pytest.raises(OperationalError):
            list(find(7).long())
        with pytest.raises(TypeError, match="must give rows"):
            list(guard_with().protect(fallback=lambda _: None)(books.all)())


def test_is_failure_judges_the_rows(books, guard_with):
    guard = guard_with()
    find = guard.protect(is_failure=lambda rows: not rows)(books.filter)
    assert pages(find(pk=9)) == [] and pages(find(pk=1)) == [1]
    assert counts(guard) == {"cancelled": 2, "failed": 1, "succeeded": 1}


def test_reads_are_retried_and_writes_are_not(books, guard_with):
    guard = guard_with(retry={"attempts": 3})
    rows = guard.protect(retry_on=OperationalError)(books.all)()
    with outage():
        for query, failed in ((rows.count, 3), (lambda: rows.update(pages=0), 4)):
            with pytest.raises(OperationalError):
                query()
            assert counts(guard) == BUILT | {"failed": failed}


@pytest.mark.parametrize("rules", [{}, {"timeout": {"after": "1s"}}])
def test_an_async_function_and_its_fallback(rules, books, guard_with):
    async def fallback(cause):
        return [books.model(pages=7)]

    guard = guard_with(**rules)

    @guard.protect(fallback=fallback)
    async def find():
        return books.all()

    async def main():
        return [book.pages async for book in await find()]

    with outage():
        assert asyncio.run(main()) == [7]
    assert counts(guard) == BUILT | {"failed": 1}


def test_a_query_stays_in_its_callers_transaction(books, guard_with):
    rows = guard_with(bulkhead={"max": 1, "isolation": "thread"})(books.all)()
    with transaction.atomic():
        books.create(pages=4)
        assert rows.count() == 4


def test_each_resource_on_the_way_counts_a_query_once(books, guard_with):
    inner, outer = guard_with(bulkhead={"max": 1}), guard_with("outer")
    books.get(pk=2).sequels.add(3)
    sequels = models.Prefetch("sequels", inner(books.all)())
    rows = outer(inner(inner(books.all)().long))().prefetch_related(sequels)
    assert [pages(book.sequels.all()) for book in rows] == [[3], []]
    assert counts(inner) == {"cancelled": 3, "succeeded": 1}
    assert counts(outer) == BUILT | {"succeeded": 1}


@pytest.mark.parametrize(
    ("combine", "expected"),
    [(operator.or_, [1, 2, 3]), (operator.and_, [2]), (operator.xor, [1, 3])],
)
def test_a_combination_is_guarded_in_either_order(combine, expected, books, guard_with):
    guard = guard_with(breaker={"consecutive_errors": 1})
    guarded = guard(books.long)()
    for plain in (books.filter(pk__lt=3), models.QuerySet(books.model).filter(pk__lt=3)):
        for left, right in ((plain, guarded), (guarded, plain)):
            guard.force("open")
            with pytest.raises(Rejected):
                pages(combine(left, right))
            guard.force("auto")
            assert pages(combine(left, right).order_by("pk")) == expected
    with pytest.raises(TypeError):
        combine(1, guarded)


def test_a_related_managers_query_is_unchanged(books, guard_with):
    sequels = books.get(pk=1).sequels
    guarded = guard_with()(sequels.all)()
    assert str(guarded.filter(book__pages=1).query) == str(sequels.filter(book__pages=1).query)


def test_it_is_pickled_as_a_plain_queryset_with_its_rows(books, guard_with):
    data = pickle.dumps(guard_with()(books.values)("pages").filter(pk=1))
    assert b"resilience" not in data
    with outage():
        rows = pickle.loads(data)
        assert type(rows) is Books and list(rows) == [{"pages": 1}]


def test_a_template_cannot_delete_it(books, guard_with):
    rows = guard_with()(books.all)()
    template = Templates().from_string("{{ rows.delete }}{{ rows.count }}")
    assert template.render(Context({"rows": rows}, use_l10n=False)) == "3"


def test_django_is_not_imported():
    program = "import sys, resilience; resilience.Engine([]).guard('a')(list)()"
    assert run_python("-c", f"{program}; print('django' in sys.modules)") == "False\n"
