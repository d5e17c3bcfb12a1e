"""Functions that return SQLAlchemy's legacy Query, on SQLite."""

import asyncio
import copy
import gc
import weakref
from contextlib import contextmanager
from unittest.mock import Mock

import flask
import flask_sqlalchemy
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.exc import MultipleResultsFound, NoResultFound, OperationalError
from sqlalchemy.ext import serializer
from support import counts, run_python
from werkzeug.exceptions import NotFound

from resilience import Rejected

pytestmark = pytest.mark.filterwarnings("ignore:.*Query.(get|value)")

BUILT = {"cancelled": 1}
Base = orm.declarative_base()


class Books(orm.Query):
    def long(self):
        return self.filter(Book.pages > 1)


class Shelf(Base):
    __tablename__ = "shelf"
    id = sa.Column(sa.Integer, primary_key=True)
    books = orm.relationship("Book", lazy="dynamic", query_class=Books, back_populates="shelf")


class Book(Base):
    __tablename__ = "book"
    id = sa.Column(sa.Integer, primary_key=True)
    pages = sa.Column(sa.Integer)
    shelf_id = sa.Column(sa.ForeignKey("shelf.id"))
    shelf = orm.relationship(Shelf, back_populates="books")


@pytest.fixture
def session():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine, query_cls=Books) as session:
        session.add(Shelf(id=1, books=[Book(id=n, pages=n) for n in (1, 2, 3)]))
        session.commit()
        yield session
    engine.dispose()


@pytest.fixture
def books(session):
    return lambda: session.query(Book)


@contextmanager
def outage(session, table="book"):
    session.execute(sa.text(f"ALTER TABLE {table} RENAME TO gone"))
    try:
        yield
    finally:
        session.execute(sa.text(f"ALTER TABLE gone RENAME TO {table}"))


def pages(rows):
    return [book.pages for book in rows]


QUERIES = {
    "all": (lambda rows: pages(rows.all()), [1, 2, 3]),
    "iteration": (pages, [1, 2, 3]),
    "first": (lambda rows: rows.first().pages, 1),
    "one": (lambda rows: rows.filter_by(id=2).one().pages, 2),
    "one_or_none": (lambda rows: rows.filter_by(id=9).one_or_none(), None),
    "scalar": (lambda rows: rows.with_entities(sa.func.sum(Book.pages)).scalar(), 6),
    "value": (lambda rows: rows.value(Book.pages), 1),
    "count": (lambda rows: rows.count(), 3),
    "index": (lambda rows: rows[1].pages, 2),
    "slice": (lambda rows: pages(rows[1:]), [2, 3]),
    "derived": (lambda rows: pages(rows.long().order_by(Book.pages.desc())), [3, 2]),
    "union": (lambda rows: sorted(pages(rows.filter_by(id=1).union(rows.long()))), [1, 2, 3]),
    "yield_per": (lambda rows: pages(rows.yield_per(2)), [1, 2, 3]),
    "streamed_slice": (lambda rows: pages(rows.yield_per(2)[1:]), [2, 3]),
    "update": (lambda rows: rows.update({"pages": 0}), 3),
    "delete": (lambda rows: rows.delete(), 3),
}


def check_one_call_each(session, function, query, expected, guard_with, clock):
    guard = guard_with(breaker={"consecutive_errors": 2, "open_for": "1min"}, bulkhead={"max": 1})
    find = guard(function)
    early = find()
    with outage(session):
        for _ in range(2):
            with pytest.raises(OperationalError):
                query(find())
        for refused in (find, lambda: query(early)):
            with pytest.raises(Rejected, match="breaker"):
                refused()
    clock.advance(61)
    assert query(find()) == expected
    assert counts(guard) == {"cancelled": 4, "failed": 2, "refused": 2, "succeeded": 1}


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["query", "relationship"])
@pytest.mark.parametrize(("query", "expected"), QUERIES.values(), ids=QUERIES)
def test_a_query_is_one_call_and_a_dead_database_opens_the_breaker(
    query, expected, is_dynamic, session, books, guard_with, clock
):
    shelf = session.get(Shelf, 1)
    function = (lambda: shelf.books) if is_dynamic else books
    check_one_call_each(session, function, query, expected, guard_with, clock)


def test_get_is_a_call_also_when_it_refreshes_an_object(session, books, guard_with, clock):
    held = session.get(Book, 2)
    session.expire(held)
    check_one_call_each(session, books, lambda rows: rows.get(2), held, guard_with, clock)


def test_a_query_that_runs_no_sql_is_neutral(session, books, guard_with):
    guard, held = guard_with(), session.get(Book, 2)
    assert guard(books)().get(2) is held
    assert pages(guard(lambda: Shelf(books=[Book(pages=7)]).books)()) == [7]
    assert counts(guard) == {"cancelled": 4}


def test_a_copy_is_guarded_and_no_listener_stays_behind(session, guard_with):
    guard, scoped = guard_with(), orm.scoped_session(orm.sessionmaker(session.bind))
    for each in session, scoped:
        assert pages(copy.copy(guard(orm.Query)(Book, each))) == [1, 2, 3]
    assert counts(guard) == {"cancelled": 2, "succeeded": 2}
    assert not session.dispatch.do_orm_execute and not scoped().dispatch.do_orm_execute
    scoped.remove()


def test_a_missing_or_second_row_is_no_failure(books, guard_with):
    guard = guard_with()
    rows = guard(books)()
    with pytest.raises(NoResultFound):
        rows.filter_by(id=9).one()
    with pytest.raises(IndexError):
        rows[9]
    for query in (rows.one, rows.one_or_none, rows.scalar):
        with pytest.raises(MultipleResultsFound):
            query()
    assert counts(guard) == BUILT | {"succeeded": 5}


def test_it_can_be_part_of_the_sessions_other_queries_which_stay_unguarded(
    session, books, guard_with
):
    guard, plain = guard_with(), books().long()
    rows = guard(lambda: plain)()
    guard.force("open")
    assert isinstance(rows, Books) and rows.session is session and str(rows) == str(plain)
    assert pages(plain) == pages(session.query(rows.subquery())) == [2, 3]
    assert pages(books().filter(Book.id.in_(rows.with_entities(Book.id)))) == [2, 3]
    assert books().union_all(rows).count() == 5 and session.query(rows.exists()).scalar()
    assert counts(guard) == BUILT


def test_a_dynamic_relationship_can_still_be_changed(session, guard_with):
    guard, shelf = guard_with(), session.get(Shelf, 1)
    rows = guard(lambda: shelf.books)()
    rows.append(Book(pages=4))
    assert pages(rows) == [1, 2, 3, 4] and counts(guard) == BUILT | {"succeeded": 1}


def test_an_eager_load_is_part_of_the_call(session, books, guard_with):
    guard = guard_with()
    rows = guard(books)().options(orm.selectinload(Book.shelf))
    with outage(session, "shelf"):
        for each in (rows, rows.yield_per(2)):
            with pytest.raises(OperationalError):
                pages(each)
    assert counts(guard) == BUILT | {"failed": 2}


def test_only_a_stream_holds_its_seat_while_it_is_read(books, guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    rows = guard(books)()
    for each, seats in (rows, 0), (rows.yield_per(1), 1), (rows.execution_options(yield_per=1), 1):
        for _ in each.with_entities(Book.id):
            clock.advance(2)
            assert guard.stats().in_flight == seats
    assert next(iter(rows.yield_per(1))).pages == 1
    assert counts(guard) == BUILT | {"succeeded": 4}


def test_a_query_is_not_retried_after_its_transaction_is_lost(session, books, guard_with):
    guard = guard_with(retry={"attempts": 3, "backoff": "0s"})
    rows = guard.protect(retry_on=OperationalError)(books)()
    session.add(Book(pages=4))
    session.flush()

    @sa.event.listens_for(session.bind, "do_execute", once=True)
    def deadlock(cursor, *_):
        # As MySQL does. A second attempt would find three books, and hide the loss of the fourth.
        cursor.connection.rollback()
        cursor.execute("SELECT * FROM deadlock")

    with pytest.raises(OperationalError):
        rows.count()
    assert counts(guard) == BUILT | {"failed": 1}


def test_the_fallback_gives_the_rows_of_only_the_query_that_was_returned(
    session, books, guard_with
):
    guard = guard_with()
    rows = guard.protect(fallback=lambda _: ("spare",))(books)()
    with outage(session):
        assert rows.all() == list(rows) == ["spare"]
        for query in (rows.count, rows.first, rows.long().all):
            with pytest.raises(OperationalError):
                query()
        with pytest.raises(TypeError, match="must give rows"):
            guard.protect(fallback=lambda _: None)(books)().all()


def test_is_failure_is_given_a_query(books, guard_with):
    guard = guard_with()
    find = guard.protect(is_failure=lambda rows: rows.count() == 0, fallback=lambda _: ["spare"])(
        lambda id: books().filter_by(id=id)
    )
    assert pages(find(1)) == [1] and find(9).all() == ["spare"]
    assert counts(guard) == {"cancelled": 2, "succeeded": 1, "failed": 1}


def test_an_async_functions_query_raises_its_error_if_the_fallback_is_async(
    session, books, guard_with
):
    async def spare(_):
        return []

    async def find():
        return books()

    guard = guard_with()
    with outage(session), pytest.raises(OperationalError):
        asyncio.run(guard.protect(fallback=spare)(find)()).all()
    assert counts(guard) == BUILT | {"failed": 1}


def test_each_resource_that_returned_it_counts_a_query_once(books, guard_with):
    inner, outer = guard_with(bulkhead={"max": 1}), guard_with()
    rows = outer(inner(lambda rows: rows))(inner(books)())
    assert pages(rows) == pages(rows.yield_per(1)) == [1, 2, 3]
    assert counts(inner) == {"cancelled": 2, "succeeded": 2}
    assert counts(outer) == BUILT | {"succeeded": 2}


def test_a_long_lived_session_keeps_nothing_of_a_call(session, books, guard_with):
    guard, argument, listeners = guard_with(), set(), []
    kept = weakref.ref(argument)
    for _ in range(2):
        held = guard(lambda _: books())(argument).all()
        listeners.append(len(session.dispatch.do_orm_execute))
    del argument
    gc.collect()
    assert kept() is None and listeners == [0, 0] and pages(held) == [1, 2, 3]


def test_it_is_serialized_as_a_plain_query(session, books, guard_with):
    guard = guard_with()
    rows = serializer.loads(serializer.dumps(guard(books)().long()), Base.metadata, lambda: session)
    assert type(rows) is Books and pages(rows) == [2, 3] and counts(guard) == BUILT


def test_a_mock_of_a_query_is_a_value(books, guard_with):
    guard, mock = guard_with(), Mock(spec=orm.Query)
    same = guard(lambda rows: rows)
    assert same(mock) is mock and isinstance(same(books()), Books)
    assert counts(guard) == BUILT | {"succeeded": 1}


def test_flask_sqlalchemys_queries_are_guarded(guard_with):
    app, db, guard = flask.Flask("shop"), flask_sqlalchemy.SQLAlchemy(), guard_with()
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db.init_app(app)

    class User(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    with app.app_context():
        users = guard(lambda: User.query.order_by(User.id))()
        with pytest.raises(OperationalError):
            users.paginate()
        db.create_all()
        with pytest.raises(NotFound):
            users.first_or_404()
        db.session.add_all([User(), User(), User()])
        page = users.paginate(page=2, per_page=2)
        assert ([user.id for user in page], page.total) == ([3], 3)
        db.session.remove()
        db.engine.dispose()
    assert counts(guard) == BUILT | {"failed": 1, "succeeded": 3}


def test_sqlalchemy_is_not_imported_and_may_come_later():
    script = """
import sys, resilience
same = resilience.Engine([]).guard("db")(lambda it: it)
print(same(1), "sqlalchemy" in sys.modules)
from sqlalchemy.orm import Query
query = Query([])
print(same(query) is query)
"""
    assert run_python("-c", script).split() == ["1", "False", "False"]
