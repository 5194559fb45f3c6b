// Kysely's migrator and introspection. test_kysely.py runs each scenario in an empty database.

import assert from "node:assert/strict";
import { Kysely, Migrator, NO_MIGRATIONS, PostgresDialect, sql } from "kysely";
import pg from "pg";

const migrations = {
  "1_borrowers": {
    async up(db) {
      await db.schema
        .createTable("borrowers")
        .addColumn("id", "serial", (it) => it.primaryKey())
        .addColumn("name", "varchar(40)", (it) => it.notNull().unique())
        .addColumn("joined", "timestamptz", (it) => it.notNull().defaultTo(sql`now()`))
        .execute();
      await db.insertInto("borrowers").values({ name: "Ann" }).execute();
    },
    down: (db) => db.schema.dropTable("borrowers").execute(),
  },
  "2_loans": {
    async up(db) {
      await db.schema.createSchema("lending").execute();
      await db.schema.createType("status").asEnum(["open", "paid"]).execute();
      await db.schema
        .createTable("lending.loans")
        .addColumn("id", "bigint", (it) => it.generatedAlwaysAsIdentity().primaryKey())
        .addColumn("borrower", "integer", (it) => it.references("borrowers.id").onDelete("cascade"))
        .addColumn("amount", "numeric(12, 2)", (it) => it.notNull().check(sql`amount > 0`))
        .addColumn("status", sql`status`, (it) => it.notNull().defaultTo("open"))
        .execute();
      await db.schema.createIndex("by_borrower").on("lending.loans").column("borrower").execute();
      await sql`comment on column lending.loans.amount is 'In euros'`.execute(db);
      await db.schema.alterTable("borrowers").addColumn("profile", "jsonb").execute();
      const open = db.selectFrom("lending.loans").select("amount").where("status", "=", "open");
      await db.schema.createView("open_loans").as(open).execute();
    },
    async down(db) {
      await db.schema.dropView("open_loans").execute();
      await db.schema.alterTable("borrowers").dropColumn("profile").execute();
      await db.schema.dropSchema("lending").cascade().execute();
      await db.schema.dropType("status").execute();
    },
  },
};

function connect() {
  const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  return new Kysely({ dialect: new PostgresDialect({ pool }) });
}

const migrator = (db, more = {}) =>
  new Migrator({ db, provider: { getMigrations: async () => ({ ...migrations, ...more }) } });

async function ran(migrating) {
  const { error, results } = await migrating;
  assert.ifError(error);
  return results.map((it) => `${it.direction} ${it.migrationName}`);
}

const db = connect();
const tables = async () => (await db.introspection.getTables()).map((it) => it.name).sort();
const borrowers = () => db.selectFrom("borrowers").select(["id", "name"]).execute();
const both = ["Up 1_borrowers", "Up 2_loans"];

const scenarios = {
  async upAndDown() {
    assert.deepEqual(await ran(migrator(db).migrateToLatest()), both);
    assert.deepEqual(await ran(migrator(db).migrateToLatest()), []);
    const insert = db.insertInto("lending.loans").values({ borrower: 1, amount: 9.5 });
    const loan = { id: "1", borrower: 1, amount: "9.50", status: "open" };
    assert.deepEqual(await insert.returningAll().execute(), [loan]);
    assert.deepEqual(await db.selectFrom("open_loans").selectAll().execute(), [{ amount: "9.50" }]);

    assert.deepEqual(await ran(migrator(db).migrateDown()), ["Down 2_loans"]);
    const applied = (await migrator(db).getMigrations()).map((it) => Boolean(it.executedAt));
    assert.deepEqual(applied, [true, false]);
    assert.deepEqual(await borrowers(), [{ id: 1, name: "Ann" }]);
    assert.deepEqual(await ran(migrator(db).migrateTo(NO_MIGRATIONS)), ["Down 1_borrowers"]);
    assert.deepEqual(await tables(), []);
    assert.deepEqual(await ran(migrator(db).migrateToLatest()), both);
  },

  async twoAtOnce() {
    const other = connect();
    const results = await Promise.all([db, other].map((it) => ran(migrator(it).migrateToLatest())));
    assert.deepEqual(results.flat(), both);
    assert.deepEqual(await borrowers(), [{ id: 1, name: "Ann" }]);
    await other.destroy();
  },

  async failure() {
    const again = { up: (db) => db.insertInto("borrowers").values({ name: "Ann" }).execute() };
    const { error } = await migrator(db, { "3_again": again }).migrateToLatest();
    assert.equal(error.code, "23505");
    assert.deepEqual(await tables(), []);
    assert.deepEqual(await ran(migrator(db).migrateToLatest()), both);
  },

  async introspection() {
    await ran(migrator(db).migrateToLatest());
    const schemas = (await db.introspection.getSchemas()).map((it) => it.name);
    const own = schemas.filter((name) => !/^pg_|^information_schema$/.test(name));
    assert.deepEqual(own.sort(), ["lending", "public"]);

    const flags = ["isNullable", "hasDefaultValue", "isAutoIncrementing"];
    const describe = (it) =>
      [it.name, `${it.dataTypeSchema}.${it.dataType}`, ...flags.filter((flag) => it[flag])]
        .concat(it.comment ?? [])
        .join(" ");
    const found = (await db.introspection.getTables()).map((it) => [
      `${it.isView ? "view" : "table"} ${it.schema}.${it.name}`,
      it.columns.map(describe),
    ]);
    assert.deepEqual(Object.fromEntries(found), {
      "table lending.loans": [
        "id pg_catalog.int8 isAutoIncrementing",
        "borrower pg_catalog.int4 isNullable",
        "amount pg_catalog.numeric In euros",
        "status public.status hasDefaultValue",
      ],
      "table public.borrowers": [
        "id pg_catalog.int4 hasDefaultValue isAutoIncrementing",
        "name pg_catalog.varchar",
        "joined pg_catalog.timestamptz hasDefaultValue",
        "profile pg_catalog.jsonb isNullable",
      ],
      "view public.open_loans": ["amount pg_catalog.numeric isNullable"],
    });
  },
};

await scenarios[process.argv[2]]();
await db.destroy();
console.log("done");
