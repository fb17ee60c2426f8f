import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Random;
import java.util.concurrent.atomic.LongAdder;

/** Database MILLISECONDS: sixteen threads update and query an H2 database in memory. */
public final class Database {
    private static final String URL = "jdbc:h2:mem:load;DB_CLOSE_DELAY=-1;LOCK_TIMEOUT=60000";
    private static final int ROWS = 20_000;
    static final LongAdder TRANSACTIONS = new LongAdder();

    private Database() {}

    static void client(int seed, long until) {
        Random random = new Random(seed);
        try (Connection connection = DriverManager.getConnection(URL);
                PreparedStatement update =
                        connection.prepareStatement("update account set balance = balance + ? where id = ?");
                PreparedStatement query =
                        connection.prepareStatement(
                                "select branch, sum(balance), max(name) from account"
                                        + " where id between ? and ? group by branch order by 2")) {
            while (System.nanoTime() < until) {
                int id = random.nextInt(ROWS);
                update.setInt(1, random.nextInt(100));
                update.setInt(2, id);
                update.executeUpdate();
                query.setInt(1, id);
                query.setInt(2, id + 50);
                try (ResultSet rows = query.executeQuery()) {
                    while (rows.next()) {
                        Work.sink = rows.getLong(2);
                    }
                }
                TRANSACTIONS.increment();
            }
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) throws SQLException {
        start(16, System.nanoTime() + Long.parseLong(arguments[0]) * Work.MILLISECOND);
    }

    static void start(int clients, long until) throws SQLException {
        try (Connection connection = DriverManager.getConnection(URL)) {
            connection
                    .createStatement()
                    .execute(
                            "create table account(id int primary key, branch int, balance bigint, name varchar)"
                                    + " as select x, mod(x, 7), 0, 'customer ' || x from system_range(0, "
                                    + ROWS
                                    + ")");
        }
        for (int number = 0; number < clients; number++) {
            int seed = number;
            new Thread(() -> client(seed, until), "client-" + number).start();
        }
    }
}
