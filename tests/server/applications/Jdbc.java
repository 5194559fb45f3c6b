// What tools ask of the JDBC driver. test_jdbc.py runs it on the database of lending.sql.
// It prints every difference and every failed call, and then "done".

import java.math.BigDecimal;
import java.net.URI;
import java.sql.*;
import java.util.*;
import java.util.concurrent.Callable;

public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        var url = URI.create(System.getenv("DATABASE_URL"));
        var login = (url.getUserInfo() + ":").split(":", -1);
        var address = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
        try (var connection = DriverManager.getConnection(address, login[0], login[1])) {
            database(connection.getMetaData(), url.getPath().substring(1));
            tables(connection.getMetaData(), login[0]);
            results(connection);
            batch(connection);
        }
        System.out.println("done");
    }

    static void database(DatabaseMetaData meta, String name) {
        expect("getSchemas", () -> rows(meta.getSchemas(), "TABLE_SCHEM"),
            "audit", "information_schema", "pg_catalog", "public");
        expect("getCatalogs", () -> only(rows(meta.getCatalogs(), "TABLE_CAT"), name), name);
        String[] types = {"bool -7", "int4 4", "numeric 2", "serial 4", "status 12", "text 12"};
        expect("getTypeInfo",
            () -> only(rows(meta.getTypeInfo(), "TYPE_NAME DATA_TYPE"), types), types);
        // The driver leaves out those of the SQL standard.
        expect("getSQLKeywords",
            () -> only(List.of(meta.getSQLKeywords().split(",")), "analyze", "ilike", "select"),
            "analyze", "ilike");
        expect("getMaxColumnsInIndex", () -> List.of("" + meta.getMaxColumnsInIndex()), "32");
        expect("getMaxTableNameLength", () -> List.of("" + meta.getMaxTableNameLength()), "63");
        expect("getFunctions", () -> rows(meta.getFunctions(null, "public", "%"), "FUNCTION_NAME"));
        expect("getProcedures",
            () -> rows(meta.getProcedures(null, "public", "%"), "PROCEDURE_NAME"));
    }

    static void tables(DatabaseMetaData meta, String user) {
        String[] kinds = {"TABLE", "VIEW", "SEQUENCE"};
        expect("getTables",
            () -> rows(meta.getTables(null, null, "%", kinds),
                "TABLE_TYPE TABLE_SCHEM TABLE_NAME REMARKS"),
            "SEQUENCE audit events_id_seq null",
            "SEQUENCE public borrowers_id_seq null",
            "SEQUENCE public loans_id_seq null",
            "SEQUENCE public payments_line_seq null",
            "SEQUENCE public receipts null",
            "TABLE audit events null",
            "TABLE public borrowers null",
            "TABLE public loans What's lent",
            "TABLE public payments null",
            "VIEW audit alarms null",
            "VIEW public balances What each owes");
        expect("getColumns",
            () -> rows(meta.getColumns(null, "public", "loans", "%"),
                "COLUMN_NAME TYPE_NAME COLUMN_SIZE IS_NULLABLE IS_AUTOINCREMENT"
                    + " IS_GENERATEDCOLUMN COLUMN_DEF REMARKS"),
            "id int8 19 NO YES NO null null",
            "borrower int4 10 NO NO NO null null",
            "status status 2147483647 NO NO NO 'open'::status null",
            "amount numeric 12 NO NO NO null In euros",
            "months int2 5 NO NO NO 12 null",
            "days int4 10 YES NO YES (months * 30) null",
            "grade varchar 1 YES NO NO 'A'::character varying null");
        expect("getColumns of other types",
            () -> rows(meta.getColumns(null, "public", "borrowers", "%"), "TYPE_NAME DATA_TYPE"),
            "serial 4", "varchar 12", "text 12", "bool -7", "timestamptz 93", "jsonb 1111",
            "_text 2003", "bytea -2");
        expect("getPrimaryKeys",
            () -> rows(meta.getPrimaryKeys(null, "public", "payments"),
                "PK_NAME KEY_SEQ COLUMN_NAME"),
            "payments_pkey 1 loan", "payments_pkey 2 due");
        expect("getImportedKeys",
            () -> rows(meta.getImportedKeys(null, "public", "loans"),
                "FK_NAME FKCOLUMN_NAME PKTABLE_NAME PKCOLUMN_NAME PK_NAME DELETE_RULE"),
            "loans_borrower_fkey borrower borrowers id borrowers_pkey 0");
        expect("getExportedKeys",
            () -> rows(meta.getExportedKeys(null, "public", "loans"),
                "FKTABLE_SCHEM FKTABLE_NAME FKCOLUMN_NAME DELETE_RULE DEFERRABILITY"),
            "audit events loan 2 7", "public payments loan 3 5");
        expect("getIndexInfo",
            () -> rows(meta.getIndexInfo(null, "public", "loans", false, true),
                "INDEX_NAME NON_UNIQUE COLUMN_NAME ASC_OR_DESC FILTER_CONDITION")
                // Only PostgreSQL spells out the type of a constant.
                .stream().map(row -> row.replace("::status", "")).toList(),
            "loans_pkey f id A null",
            "by_amount t borrower A null",
            "by_amount t amount D null",
            "open_loans t borrower A (status = 'open')");
        expect("getIndexInfo of unique indexes",
            () -> rows(meta.getIndexInfo(null, "public", "borrowers", true, true),
                "INDEX_NAME COLUMN_NAME"),
            "borrowers_name_key name", "borrowers_pkey id", "one_email lower(email)");
        String[] rights = {"DELETE " + user, "INSERT " + user, "SELECT " + user, "UPDATE " + user};
        expect("getTablePrivileges",
            () -> only(rows(meta.getTablePrivileges(null, "public", "loans"), "PRIVILEGE GRANTEE"),
                rights),
            rights);
    }

    static void results(Connection connection) {
        expect("ResultSetMetaData",
            () -> {
                var query = "select id, amount as owed, grade, months + 1 as later from loans";
                var meta = connection.createStatement().executeQuery(query).getMetaData();
                var columns = new ArrayList<String>();
                for (int i = 1; i <= meta.getColumnCount(); i++) {
                    columns.add("%s.%s %s(%d,%d) %d %b".formatted(meta.getTableName(i),
                        meta.getColumnLabel(i), meta.getColumnTypeName(i), meta.getPrecision(i),
                        meta.getScale(i), meta.isNullable(i), meta.isAutoIncrement(i)));
                }
                return columns;
            },
            "loans.id bigserial(19,0) 0 true",
            "loans.owed numeric(12,2) 0 false",
            "loans.grade varchar(1,0) 1 false",
            ".later int4(10,0) 2 false");
    }

    static void batch(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        var sql = "insert into loans (borrower, amount, status) values (?, ?, ?)";
        var insert = connection.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS);
        for (var amount : List.of("1.5", "2.25", "3")) {
            insert.setInt(1, 2);
            insert.setBigDecimal(2, new BigDecimal(amount));
            insert.setObject(3, "late", Types.OTHER);
            insert.addBatch();
        }
        expect("executeBatch", () -> List.of(Arrays.toString(insert.executeBatch())), "[1, 1, 1]");
        expect("getGeneratedKeys", () -> rows(insert.getGeneratedKeys(), "id amount days"),
            "1030 1.50 360", "1040 2.25 360", "1050 3.00 360");
        connection.commit();

        // From its fifth run, the driver names the statement and asks for binary results.
        var sum = connection.prepareStatement("select sum(amount) from loans where borrower = ?");
        sum.setInt(1, 2);
        for (int run = 0; run < 7; run++) {
            expect("run " + run, () -> rows(sum.executeQuery(), "sum"), "56.75");
        }
    }

    /** Some columns of each row, separated by spaces as their names are. */
    static List<String> rows(ResultSet result, String columns) throws SQLException {
        var rows = new ArrayList<String>();
        while (result.next()) {
            var row = new StringJoiner(" ");
            for (var column : columns.split(" ")) {
                row.add(result.getString(column));
            }
            rows.add(row.toString());
        }
        return rows;
    }

    static List<String> only(List<String> rows, String... candidates) {
        return Arrays.stream(candidates).filter(rows::contains).toList();
    }

    static void expect(String call, Callable<List<String>> rows, String... wanted) {
        try {
            var found = rows.call();
            if (!found.equals(List.of(wanted))) {
                System.out.println(call + ": " + found + ", not " + List.of(wanted));
            }
        } catch (Exception error) {
            System.out.println(call + ": " + error);
        }
    }
}
