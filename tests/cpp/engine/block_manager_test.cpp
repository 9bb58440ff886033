#include "braze/engine/block_manager.h"

#include <gtest/gtest.h>

#include "engine/toy_model.h"

namespace braze::engine {
namespace {

class BlockManagerTest : public testing::Test {
 protected:
  explicit BlockManagerTest(int64_t cached = 8) : pool(8, cached) {}

  PageTable computed(const TokenIds& ids, const std::string& salt = "") {
    PageTable table;
    EXPECT_TRUE(blocks.can_give(blocks.pages_for(std::ssize(ids))));
    blocks.extend(table, std::ssize(ids));
    blocks.publish(table, ids, salt);
    return table;
  }
  void cache(const TokenIds& ids) {
    PageTable table = computed(ids);
    blocks.truncate(table, 0);
  }
  int64_t hits(const TokenIds& ids, const std::string& salt = "") {
    PageTable table;
    blocks.take_cached(table, ids, salt);
    const int64_t pages = table.published;
    blocks.truncate(table, 0);
    return pages;
  }

  ToyPool pool;
  BlockManager blocks{pool, /*caches_prefixes=*/true};
};

TEST_F(BlockManagerTest, AHitNeedsTheSameTokensFromTheStartAndTheSameSalt) {
  cache({1, 1, 1, 1, 2, 2, 2, 2, 3});
  EXPECT_EQ(hits({1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}), 2);
  EXPECT_EQ(hits({1, 1, 1, 1, 2, 2, 2, 9}), 1);
  EXPECT_EQ(hits({1, 1, 1, 1, 2, 2, 2}), 1);
  EXPECT_EQ(hits({2, 2, 2, 2}), 0);
  EXPECT_EQ(hits({1, 1, 1, 1}, "tenant"), 0);
  EXPECT_EQ(blocks.pages_held(), 0);
}

TEST_F(BlockManagerTest, PagesThatWereComputedTwiceBecomeOne) {
  const PageTable first = computed({1, 1, 1, 1, 2, 2, 2, 2});
  const PageTable second = computed({1, 1, 1, 1, 3, 3, 3, 3});
  EXPECT_EQ(first.pages[0], second.pages[0]);
  EXPECT_EQ(blocks.pages_held(), 3);
  EXPECT_EQ(hits({1, 1, 1, 1, 3, 3, 3, 3}), 2);
}

TEST_F(BlockManagerTest, TruncatingIntoAPublishedPageDropsIt) {
  PageTable table = computed(TokenIds(11, 1));
  EXPECT_EQ(blocks.truncate(table, 9), 9);
  EXPECT_EQ(blocks.truncate(table, 7), 4);
  EXPECT_EQ(table.pages.size(), 1);
  EXPECT_EQ(hits(TokenIds(8, 1)), 2);
}

TEST_F(BlockManagerTest, TheEndOfTheLeastRecentlyUsedPrefixGoesFirst) {
  cache(TokenIds(16, 1));
  cache(TokenIds(16, 2));
  EXPECT_EQ(hits(TokenIds(16, 1)), 4);
  cache(TokenIds(4, 3));
  EXPECT_EQ(hits(TokenIds(16, 2)), 3);
  EXPECT_EQ(hits(TokenIds(16, 1)), 4);
  EXPECT_FALSE(blocks.can_give(9));
}

class SmallPrefixCache : public BlockManagerTest {
 protected:
  SmallPrefixCache() : BlockManagerTest(2) {}
};

TEST_F(SmallPrefixCache, ThePoolGrowsForHoldersAndNotForOldPrefixes) {
  for (int64_t id = 0; id < 20; ++id) cache(TokenIds(4, id));
  EXPECT_EQ(pool.pages(), 3);
  PageTable table = computed(TokenIds(32, 0));
  EXPECT_EQ(pool.pages(), 8);
  blocks.trim();
  EXPECT_EQ(pool.pages(), 8);
  blocks.truncate(table, 0);
  blocks.trim();
  EXPECT_EQ(pool.pages(), 2);
  EXPECT_EQ(computed(TokenIds(32, 0)).pages.size(), 8);
}

}  // namespace
}  // namespace braze::engine
