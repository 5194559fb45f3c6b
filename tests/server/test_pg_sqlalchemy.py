"""SQLAlchemy's ORM on its PostgreSQL dialect."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import Mapped, mapped_column, relationship


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(30), unique=True)
    key: Mapped[UUID] = mapped_column(default=uuid4)
    active: Mapped[bool] = mapped_column(server_default=sa.true())
    profile: Mapped[dict | None] = mapped_column(postgresql.JSONB)
    joined: Mapped[datetime] = mapped_column(sa.DateTime(True), server_default=sa.func.now())
    orders: Mapped[list["Order"]] = relationship(back_populates="customer", cascade="all, delete")


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(sa.BigInteger, sa.Identity(), primary_key=True)
    customer_id: Mapped[int] = mapped_column(sa.ForeignKey("customers.id"), index=True)
    total: Mapped[Decimal] = mapped_column(sa.Numeric(8, 2), sa.CheckConstraint("total >= 0"))
    customer: Mapped[Customer] = relationship(back_populates="orders")


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        orders = [Order(total=Decimal("9.90")), Order(total=Decimal("0.15"))]
        session.add_all(
            [Customer(name="Ann", profile={"tier": 2}, orders=orders), Customer(name="Bo")]
        )
    yield engine
    engine.dispose()


def test_a_parameter_needs_no_type(engine):
    with engine.connect() as connection:
        for value in [1, "a", None]:
            assert connection.exec_driver_sql("select %s as x", (value,)).one().x == value


def test_objects_are_related_and_queried(engine):
    with orm.Session(engine) as session:
        for load in [orm.joinedload, orm.selectinload, orm.subqueryload]:
            query = (
                sa.select(Customer).options(load(Customer.orders)).order_by(Customer.id).limit(5)
            )
            assert [len(it.orders) for it in session.scalars(query).unique()] == [2, 0]
            session.expunge_all()
        ann = session.scalars(sa.select(Customer).where(Customer.name.ilike("a%"))).one()
        assert (ann.active, ann.profile, type(ann.key)) == (True, {"tier": 2}, UUID)
        assert ann.joined.tzinfo
        totals = (
            sa.select(Customer.name, sa.func.sum(Order.total))
            .outerjoin(Order)
            .group_by(Customer.name)
        )
        assert dict(session.execute(totals).all()) == {"Ann": Decimal("10.05"), "Bo": None}
        for condition in [
            Customer.profile["tier"].as_integer() == 2,
            Customer.orders.any(Order.total > 5),
            Customer.key == ann.key,
        ]:
            assert session.scalars(sa.select(Customer).where(condition)).all() == [ann]


def test_changes_are_saved_and_undone(engine):
    with orm.Session(engine) as session:
        ann, bo = session.scalars(sa.select(Customer).order_by(Customer.name).with_for_update())
        bo.name = "Bob"
        with (
            pytest.raises(sa.exc.IntegrityError, match="customers_name_key"),
            session.begin_nested(),
        ):
            session.add(Customer(name="Ann"))
        upsert = postgresql.insert(Customer).values(name="Bob", active=False)
        session.execute(
            upsert.on_conflict_do_update(
                index_elements=["name"], set_={"active": upsert.excluded.active}
            )
        )
        session.delete(ann)
        session.commit()
        assert session.execute(sa.select(Customer.name, Customer.active)).all() == [("Bob", False)]
        assert session.scalar(sa.select(sa.func.count(Order.id))) == 0


def test_what_is_reflected_can_be_dropped_and_made_again(engine):
    reflected = sa.MetaData()
    reflected.reflect(engine)
    with engine.connect() as connection:
        join = reflected.tables["orders"].join(reflected.tables["customers"])
        assert connection.scalar(sa.select(sa.func.count()).select_from(join)) == 2
    reflected.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == []
    reflected.create_all(engine)
    with orm.Session(engine) as session:
        session.add(customer := Customer(name="Cy", orders=[Order(total=1)]))
        session.commit()
        assert (len(customer.orders), customer.active) == (1, True)
