#include "braze/engine/block_manager.h"

#include <gtest/gtest.h>

#include "engine/toy_model.h"

namespace braze::engine {
namespace {

class BlockManagerTest : public testing::Test {
 protected:
  explicit BlockManagerTest(ToyPool own = ToyPool(8, 8)) : pool(std::move(own)) {}

  PageTable computed(const TokenIds& ids, const std::string& salt = "") {
    PageTable table;
    EXPECT_TRUE(blocks.can_extend(table, {std::ssize(ids)}));
    blocks.extend(table, {std::ssize(ids)});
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
  EXPECT_EQ(blocks.store(PageKind::kGlobal).held(), 0);
}

TEST_F(BlockManagerTest, PagesThatWereComputedTwiceBecomeOne) {
  const PageTable first = computed({1, 1, 1, 1, 2, 2, 2, 2});
  const PageTable second = computed({1, 1, 1, 1, 3, 3, 3, 3});
  EXPECT_EQ(first.pages[0], second.pages[0]);
  EXPECT_EQ(blocks.store(PageKind::kGlobal).held(), 3);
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
  EXPECT_FALSE(blocks.can_extend({}, {9 * kPageTokens}));
}

class WindowOfTwoPages : public BlockManagerTest {
 protected:
  WindowOfTwoPages() : BlockManagerTest(ToyPool(16).with_window(2 * kPageTokens + 1, 6)) {}
};

TEST_F(WindowOfTwoPages, AHitEndsWhereTheCacheHasAWholeWindow) {
  PageTable table = computed(TokenIds(24, 1));
  blocks.slide(table, 24);
  EXPECT_EQ(blocks.store(PageKind::kWindow).held(), 2);
  EXPECT_EQ(hits(TokenIds(12, 1)), 3);
  cache(TokenIds(8, 2));  // takes the window pages of tokens 0 to 3 and 12 to 15
  EXPECT_EQ(hits(TokenIds(24, 1)), 6);
  EXPECT_EQ(hits(TokenIds(20, 1)), 3);
  EXPECT_EQ(hits(TokenIds(8, 1)), 0);
}

TEST_F(WindowOfTwoPages, TruncatingPastTheWindowLeavesNothing) {
  PageTable table = computed(TokenIds(23, 1));
  blocks.slide(table, 22);
  EXPECT_EQ(blocks.truncate(table, 20), 20);
  EXPECT_EQ(blocks.truncate(table, 19), 0);
  EXPECT_EQ(blocks.store(PageKind::kGlobal).held() + blocks.store(PageKind::kWindow).held(), 0);
}

class SmallPrefixCache : public BlockManagerTest {
 protected:
  SmallPrefixCache() : BlockManagerTest(ToyPool(8, 2)) {}
};

TEST_F(SmallPrefixCache, ThePoolGrowsForHoldersAndNotForOldPrefixes) {
  for (int64_t id = 0; id < 20; ++id) cache(TokenIds(4, id));
  EXPECT_EQ(pool.pages(PageKind::kGlobal), 3);
  PageTable table = computed(TokenIds(32, 0));
  EXPECT_EQ(pool.pages(PageKind::kGlobal), 8);
  blocks.trim();
  EXPECT_EQ(pool.pages(PageKind::kGlobal), 8);
  blocks.truncate(table, 0);
  blocks.trim();
  EXPECT_EQ(pool.pages(PageKind::kGlobal), 2);
  EXPECT_EQ(computed(TokenIds(32, 0)).pages.size(), 8);
}

}  // namespace
}  // namespace braze::engine
